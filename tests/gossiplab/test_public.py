"""docs/public.md lists what the code offers, no more and no less."""

import importlib
import inspect
import re

import pytest

import gossiplab
import netsim
from runners.__main__ import COMMANDS
from tests.support import ROOT

PAGE = (ROOT / "docs/public.md").read_text(encoding="utf-8")
ROWS = {name: re.findall(r"`([\w-]+)`", rest) for name, rest in re.findall(r"(?m)^\| \[?`(\w+)`[^|]*\|(.*)", PAGE)}


@pytest.mark.parametrize("package", [gossiplab, netsim])
def test_every_public_name_is_listed(package):
    assert sorted(ROWS[package.__name__]) == sorted(package.__all__)


@pytest.mark.parametrize("command", COMMANDS)
def test_every_option_is_listed(command, capsys):
    with pytest.raises(SystemExit):
        importlib.import_module(f"runners.{command}").main(["--help"])
    options = re.findall(r"(?m)^  (?:-\w(?: \w+)?, )?(--[\w-]+)", capsys.readouterr().out)
    assert sorted(options) == sorted([*ROWS[command], "--help"])


@pytest.mark.parametrize("name", [name for name in ROWS if name[0].isupper()])
def test_the_listed_members_exist(name):
    kind = getattr(gossiplab if name in gossiplab.__all__ else netsim, name)
    source = "".join(
        inspect.getsource(base) for base in kind.__mro__ if base is kind or "algorithms" in base.__module__
    )
    declared = set(re.findall(r"(?m)(?:self\.|^    )(\w+)(?::| =)", source))
    assert set(ROWS[name]) <= declared | set(dir(kind))
