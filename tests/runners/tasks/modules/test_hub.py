"""`start_from` with a model's name, through the Hub's own client and a cache that is made here."""

from unittest.mock import Mock

import numpy as np
import pytest
from huggingface_hub import constants
from safetensors.numpy import save_file

import gossiplab

SETTINGS = {"algorithm": {"name": "dsgd", "lr": 1e-30}, "topology": {"nodes": 2}, "checkpoint_every": 1}


@pytest.fixture
def publish(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path / "hub"))
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)

    def store(value):
        model, commit = tmp_path / "hub/models--lab--linear.v1", str(value) * 40
        for folder in model / "refs", model / "snapshots" / commit:
            folder.mkdir(parents=True, exist_ok=True)
        (model / "refs/main").write_text(commit)
        weights = {"1.weight": np.full((1, 64), value, np.float32), "1.bias": np.zeros(1, np.float32)}
        save_file(weights, model / "snapshots" / commit / "model.safetensors")

    return store


def run(source, steps=1, **options):
    return gossiplab.run(model={"name": "linear", "start_from": source}, steps=steps, **SETTINGS, **options)


def test_a_run_starts_from_the_named_model_and_keeps_its_name(publish):
    publish(3)
    result = run("lab/linear.v1", out="run")
    assert (result.weights["1.weight"] == 3).all()
    assert 'start_from = "lab/linear.v1"' in (result.path / "scenario.toml").read_text()
    assert run("lab/linear.v1", 2, out="run", resume=True).summary["steps"] == 2
    publish(4)
    with pytest.raises(gossiplab.InputError, match=r"model\.safetensors"):
        run("lab/linear.v1", 3, out="run", resume=True)


def test_offline_the_message_says_how_to_give_a_file(publish):
    with pytest.raises(gossiplab.InputError, match=r"hf download lab/linear\.v1 model\.safetensors .*copy of that"):
        run("lab/linear.v1")


def test_an_error_of_the_clients_http_library_is_explained(publish, monkeypatch):
    class ProxyError(Exception): ...

    monkeypatch.setattr("huggingface_hub.hf_hub_download", Mock(side_effect=ProxyError("407 Proxy Authentication")))
    with pytest.raises(gossiplab.InputError, match=r"\(407 Proxy Authentication\)\. Check the name and the connection"):
        run("lab/linear.v1")


@pytest.mark.parametrize("path", ["hub/typo", "lab/linear.safetensors", "./lab/linear", "lab/linear/v1", "linear"])
def test_a_mistyped_path_is_not_taken_for_a_name(publish, path):
    publish(3)
    with pytest.raises(gossiplab.InputError, match="does not exist"):
        run(path)
