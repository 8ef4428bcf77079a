"""A module's state_dict as the arrays of a model file, and saved weights fitted to a module."""

from pathlib import Path

import numpy as np
import torch
from torch import Tensor, nn

from netsim.errors import InputError, first_few
from runners.common.file_log import note_opened
from runners.storage.results import read_weights

HUB_FILE = "model.safetensors"


def weights_of(module: nn.Module) -> dict[str, np.ndarray]:
    return {name: _as_array(tensor) for name, tensor in _tensors_of(module).items()}


def fetch_from_hub(name: str) -> Path:
    """The model's file in the Hub's cache. A run records its digest, so a resumed one notices new weights."""
    from huggingface_hub import hf_hub_download
    from huggingface_hub.errors import LocalEntryNotFoundError

    try:
        path = Path(hf_hub_download(name, HUB_FILE))
    except LocalEntryNotFoundError:
        raise InputError(
            f"model.start_from: {name} is no file here, is not cached, and cannot be had from the Hugging Face Hub. "
            f"Check the name. Without a connection, run `hf download {name} {HUB_FILE} --local-dir FOLDER` "
            "elsewhere, and set model.start_from to a copy of that file"
        ) from None
    # A proxy's refusal or a broken download comes as an error of whichever HTTP library the client then uses.
    except Exception as error:
        raise InputError(
            f"model.start_from: {name} is no file here, and the Hugging Face Hub gives no {HUB_FILE} for it "
            f"({(str(error) or repr(error)).splitlines()[0]}). Check the name and the connection, and for a private "
            "model run `hf auth login`"
        ) from None
    note_opened([path])
    return path


def load_weights(module: nn.Module, path: Path, new_head: bool) -> list[str]:
    """Returns notes on what the module has kept of its own.

    With `new_head`, the last layer may differ, as it does in a classifier that was trained on other classes.
    """
    saved = {name: torch.as_tensor(values) for name, values in read_weights(path, "pt").items()}
    _make_room(module, saved, resizing=not new_head)
    own = _tensors_of(module)
    # safetensors saves tied weights under one of their names.
    by_tensor = {id(own[name]): values for name, values in saved.items() if name in own}
    saved = {name: by_tensor[id(tensor)] for name, tensor in own.items() if id(tensor) in by_tensor} | saved
    # As torch does for files from before BatchNorm counted its batches, such as torchvision's first ResNets.
    saved = {name: tensor for name, tensor in own.items() if name.endswith("num_batches_tracked")} | saved
    last_layer = list(own)[-1].rpartition(".")[0]
    misfits = [name for name in own if name not in saved or saved[name].shape != own[name].shape]
    head = [name for name in own if name.rpartition(".")[0] == last_layer]
    if misfits and not (new_head and set(misfits) <= set(head) and len(head) < len(own)):
        name = misfits[0]
        found = f"has it with shape {tuple(saved[name].shape)}" if name in saved else f"has only {first_few(saved)}"
        raise InputError(
            f"{path} does not fit the model, which needs {name} of shape {tuple(own[name].shape)}; the file {found}"
        )
    if unused := sorted(saved.keys() - own.keys()):
        raise InputError(f"{path} does not fit the model, which has no place for {first_few(unused)}")
    # A buffer may hold infinities on purpose, as a mask does.
    parameters = (name for name in saved if isinstance(own[name], nn.Parameter))
    if broken := [name for name in parameters if not saved[name].to(own[name].dtype).isfinite().all()]:
        raise InputError(f"{path}: {first_few(broken)} is not finite")
    module.load_state_dict(saved | {name: own[name] for name in head if misfits}, strict=False)
    return [f"the last layer ({last_layer}) starts at random, as the saved one has another shape"] * bool(misfits)


def _make_room(module: nn.Module, saved: dict[str, Tensor], resizing: bool) -> None:
    """For buffers that training has filled, or resized, since the module was built."""
    for prefix, layer in module.named_modules():
        for name, buffer in layer._buffers.items():
            if (values := saved.get(f"{prefix}.{name}".lstrip("."))) is None:
                continue
            is_unfilled = not type(layer).__module__.startswith("torch.") if buffer is None else not buffer.numel()
            if is_unfilled or (resizing and buffer is not None and buffer.shape != values.shape):
                layer._buffers[name] = values.to(next(module.parameters()).device)


def _tensors_of(module: nn.Module) -> dict[str, Tensor]:
    """Sparse constants and extra state are made again whenever the module is built."""
    entries = module.state_dict(keep_vars=True).items()
    return {name: each for name, each in entries if isinstance(each, Tensor) and each.layout == torch.strided}


def _as_array(tensor: Tensor) -> np.ndarray:
    """NumPy lacks bfloat16, and safetensors complex128."""
    dtype = {torch.bfloat16: torch.float32, torch.complex128: torch.complex64}.get(tensor.dtype, tensor.dtype)
    return tensor.detach().to("cpu", dtype, copy=True).numpy()
