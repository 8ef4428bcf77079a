import socket

import pytest

from runners.tasks.supervised.dataset import load_dataset
from runners.tasks.supervised.options import BinaryData


@pytest.fixture
def offline(tmp_path, monkeypatch):
    """A test that uses this may not download, nor see the user's cache."""

    def refuse(*args, **kwargs):
        pytest.fail("a test tried to reach the network")

    monkeypatch.setattr(socket, "getaddrinfo", refuse)
    monkeypatch.setenv("GOSSIPLAB_DATA", str(tmp_path / "cache"))


@pytest.fixture
def write(tmp_path):
    def write_file(content, name="data.csv"):
        path = tmp_path / name
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return path

    return write_file


@pytest.fixture
def load():
    return lambda seed=0, nodes=2, **keys: load_dataset(BinaryData(**keys), seed, nodes)
