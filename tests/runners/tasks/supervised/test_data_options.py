import subprocess
import sys

import pytest

from netsim.errors import InputError
from runners.tasks.supervised.options import BinaryData


def test_resolved_options_validate_back_to_themselves(write):
    full = {"path": write(""), "label": 2, "positive": [1, "a", True, 0.5], "silo": "site", "missing": -999}
    for keys in ({}, {"positive": 1, "partition": "dirichlet", "alpha": 1}, full):
        options = BinaryData(**keys)
        assert BinaryData(**options.model_dump(mode="json", exclude_none=True)) == options
    assert BinaryData().name == "digits"
    assert BinaryData(**full).partition == "column"


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"name": "cifar-10"}, "did you mean 'cifar10'"),
        ({"path": "absent.csv"}, "absent.csv does not exist"),
        ({"partition": "column"}, "needs `silo`"),
        ({"alpha": 0.1}, "goes with partition"),
        ({"augment": True}, "for images"),
        ({"label": "y"}, "for your own files"),
        ({"name": "cats-vs-dogs"}, "set `path`"),
        ({"name": "digits", "path": "."}, "takes no `path`"),
        ({"name": "digits", "path": ".", "label": "y"}, "replace the table: --set 'data={path="),
        ({"name": "cifar10", "path": __file__}, "the set's folder"),
        ({"path": __file__, "label": 0}, "counted from 1"),
        ({"path": __file__, "test_path": __file__, "test_share": 0.5}, "remove one"),
        ({"positive": []}, "at least 1"),
        ({"keep_positives": 0}, "greater than 0"),
    ],
)
def test_a_mistake_is_refused_before_any_data_are_read(keys, message):
    with pytest.raises(InputError, match=message):
        BinaryData(**keys)


def test_options_import_nothing_heavy():
    code = "import sys, runners.tasks.supervised.options; print(*sys.modules)"
    modules = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout
    assert not {"torch", "pandas", "sklearn", "scipy", "PIL"} & set(modules.split())
