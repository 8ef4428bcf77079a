"""Fitting saved weights to a model."""

from pathlib import Path

import numpy as np

from netsim.errors import InputError
from runners.storage.results import read_weights

Weights = dict[str, np.ndarray]


def fit_weights(path: Path, own: Weights, new_head: bool) -> tuple[Weights, list[str]]:
    """The saved weights under the model's names, and notes on what was kept from `own`.

    With `new_head`, the last layer may differ, as it does in a classifier that was trained on other classes.
    """
    # As torch does for files from before BatchNorm counted its batches, such as torchvision's first ResNets.
    saved = {name: array for name, array in own.items() if name.endswith("num_batches_tracked")} | read_weights(path)
    last_layer = list(own)[-1].rpartition(".")[0]
    misfits = [name for name in own if name not in saved or saved[name].shape != own[name].shape]
    head = [name for name in own if name.rpartition(".")[0] == last_layer]
    if misfits and not (new_head and set(misfits) <= set(head) and len(head) < len(own)):
        name = misfits[0]
        found = f"has it with shape {saved[name].shape}" if name in saved else f"has only {_first_few(list(saved))}"
        raise InputError(
            f"{path} does not fit the model, which needs {name} of shape {own[name].shape}; the file {found}"
        )
    if unused := sorted(saved.keys() - own.keys()):
        raise InputError(f"{path} does not fit the model, which has no place for {_first_few(unused)}")
    if broken := [name for name, array in saved.items() if not np.isfinite(array).all()]:
        raise InputError(f"{path}: {_first_few(broken)} is not finite")
    if not misfits:
        return saved, []
    note = f"the last layer ({last_layer}) starts at random, as {path} has one of another shape"
    return saved | {name: own[name] for name in head}, [note]


def _first_few(names: list[str]) -> str:
    return ", ".join(names[:3]) + ", ..." * (len(names) > 3)
