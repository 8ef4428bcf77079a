import shutil

import pytest

from tests.formats.make_samples import SAMPLES


@pytest.fixture
def sample(tmp_path):
    """A copy of a stored sample, with the data files that it shares with others."""

    def copy(name):
        folder = shutil.copytree(SAMPLES / name, tmp_path / name)
        for file in (SAMPLES / name).parents[1].glob("*.*"):
            shutil.copy(file, folder.parents[1])
        return folder

    return copy
