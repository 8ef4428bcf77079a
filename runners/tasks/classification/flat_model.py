"""A torch module as a function of one flat parameter vector, so that all nodes can share it; and its saved weights."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, nullcontext
from functools import cached_property
from pathlib import Path

import numpy as np
import torch
from torch import Tensor, nn
from torch.func import functional_call, vmap
from torch.utils.flop_counter import FlopCounterMode

from algorithms.tasks import Buffers, Forward, Forwards
from netsim.errors import InputError
from netsim.seeding import random_stream
from runners.common.user_code import short_name
from runners.storage.results import read_weights
from runners.tasks.base import average
from runners.tasks.classification.inputs import Inputs
from runners.tasks.classification.perceptron import Perceptron
from runners.tasks.models import Model, UserModel

Weights = dict[str, np.ndarray]
PROBE_ROWS = 3


@contextmanager
def seeded(seed: int, device: torch.device) -> Iterator[None]:
    """Seed torch's own draws within the block, and leave its streams as they were."""
    # fork_rng and torch.manual_seed take far longer, as they look at every kind of device.
    generators = [torch.default_generator]
    if device.type == "cuda":
        generators.append(torch.cuda.default_generators[device.index])
    states = [generator.get_state() for generator in generators]
    try:
        for generator in generators:
            generator.manual_seed(seed)
        yield
    finally:
        for generator, state in zip(generators, states, strict=True):
            generator.set_state(state)


def torch_seed(stream: np.random.Generator) -> int:
    # Torch's CPU generator reads only the low 32 bits.
    return int(stream.integers(2**32))


def ties_of(module: nn.Module, tensors: Mapping[str, Tensor]) -> dict[str, str]:
    """The other places that hold one of these tensors, each with its name among them.

    functional_call would look for them in each pass, and never gives a layer that occurs twice its own tensors back.
    """
    names = {id(tensor): name for name, tensor in tensors.items()}
    return {
        place: names[id(tensor)]
        for prefix, layer in module.named_modules()
        for listing in (layer.named_parameters, layer.named_buffers)
        for place, tensor in listing(prefix, recurse=False, remove_duplicate=False)
        if id(tensor) in names and place not in tensors
    }


class FlatModel:
    """The module's own tensors are a scratch copy: `load` fills them for evaluation. Training never reads them."""

    def __init__(self, model: Model, input_shape: tuple[int, ...], seed: int, device: str, outputs: int = 1) -> None:
        """With one output, a row's score is a number, and with more a vector."""
        self.device = torch.device(device)
        self._name = short_name(model.name)
        self._input_shape = input_shape
        self._outputs = outputs
        self._scores_shape = (-1,) if outputs == 1 else (-1, outputs)
        # Built on the CPU, so that the first weights are the same on any device.
        with seeded(torch_seed(random_stream(seed, "model")), torch.device("cpu")):
            module = model.build(input_shape, outputs).to("cpu", torch.float32)
            self._check_fit(module)
        self._module = module.to(self.device)
        self._parameters = {name: tensor for name, tensor in module.named_parameters() if tensor.requires_grad}
        self._buffers = dict(module.named_buffers())
        self._ties = ties_of(module, self._parameters | self._buffers)
        self._sizes = [tensor.numel() for tensor in self._parameters.values()]
        self.size = sum(self._sizes)
        if not self.size:
            raise InputError(f"model.name: {self._name} has no parameter to train")
        self._mixed = model.precision == "bfloat16"
        # A user's module may have hooks, or frozen or tied layers, however plain it looks.
        by_hand = not self._mixed and not isinstance(model, UserModel) and Perceptron.fits(module)
        self._perceptron = Perceptron(module) if by_hand else None
        self.start = self.state()
        """What all nodes start from."""

    def state(self) -> tuple[Tensor, Buffers]:
        """A copy of the module's trainable parameters, flat, and of its buffers."""
        x = torch.cat([tensor.detach().reshape(-1) for tensor in self._parameters.values()])
        return x, tuple(buffer.clone() for buffer in self._buffers.values())

    def load(self, x: Tensor, buffers: Buffers) -> None:
        with torch.no_grad():
            for name, tensor in self._unflatten(x).items():
                self._parameters[name].copy_(tensor)
            for own, buffer in zip(self._buffers.values(), buffers, strict=True):
                own.copy_(buffer)

    def load_mean(self, mean: np.ndarray, buffers: Sequence[Buffers]) -> None:
        """Buffers are averaged over the nodes that have trained: one that only relays still holds the first ones."""
        initial = self.start[1]
        trained = [own for own in buffers if not all(map(torch.equal, own, initial))] or [initial]
        averaged = tuple(
            torch.from_numpy(average([copy.cpu().numpy() for copy in copies])) if first.is_floating_point() else first
            for copies in zip(*trained, strict=True)
            for first in copies[:1]
        )
        self.load(torch.from_numpy(mean), averaged)

    def weights(self) -> dict[str, np.ndarray]:
        """A copy of the module's state_dict."""
        return {name: tensor.to("cpu", copy=True).numpy() for name, tensor in self._module.state_dict().items()}

    def set_weights(self, weights: Mapping[str, np.ndarray]) -> None:
        self._module.load_state_dict({name: torch.tensor(array) for name, array in weights.items()})
        self.start = self.state()

    def forward(self, x: Tensor, buffers: Buffers, inputs: Tensor, seed: int, training: bool = True) -> Forward:
        if self._perceptron is not None:
            return self._perceptron.forward(x, inputs)
        with seeded(seed, self.device):
            # Cloned, because BatchNorm updates its statistics in place.
            return self._trace(self._call, x, tuple(map(torch.clone, buffers)), inputs, training)

    def forward_together(self, xs: Sequence[Tensor], buffers: Sequence[Buffers], inputs: Tensor) -> Forwards:
        """The training passes of several nodes in one call. `inputs` has a first axis of nodes."""
        x = torch.stack(tuple(xs))
        if self._perceptron is not None:
            return Forwards(*self._perceptron.forward(x, inputs)[:2], buffers)
        stacked = tuple(map(torch.stack, zip(*buffers, strict=True)))
        scores, backward, stacked = self._trace(vmap(self._call), x, stacked, inputs, training=True)
        return Forwards(scores, backward, list(zip(*map(torch.unbind, stacked), strict=True)) or buffers)

    def score_all(self, inputs: Inputs) -> Tensor:
        """The scores that the loaded weights give, in evaluation mode."""
        self._set_training(False)
        with torch.no_grad():
            scores = [self._module(batch).reshape(self._scores_shape) for batch in inputs.batches()]
        return torch.cat(scores) if scores else torch.empty(0)

    def rehearse(self) -> None:
        """One forward and backward pass that changes nothing."""
        inputs = torch.zeros(PROBE_ROWS, *self._input_shape, device=self.device)
        scores, backward, _ = self.forward(*self.state(), inputs, seed=0)
        backward(scores)

    def rehearse_together(self) -> None:
        """Refuses a module whose nodes cannot be batched."""
        (x, buffers), inputs = self.state(), torch.zeros(2, PROBE_ROWS, *self._input_shape, device=self.device)
        try:
            scores, backward, _ = self.forward_together([x] * 2, [buffers] * 2, inputs)
            backward(scores)
        except RuntimeError as error:
            reason = f"torch.vmap cannot take it ({str(error).partition('. ')[0]})"
            if "randomness" in str(error):
                reason = "it draws random numbers, as dropout does, and one call cannot give each node its own"
            raise InputError(
                f"batch_nodes: {self._name} cannot be batched, since {reason}; remove this key, or change the model"
            ) from None

    @cached_property
    def flops_per_row(self) -> float:
        """Of the matrix products and convolutions in a forward and a backward pass."""
        if self._perceptron is not None:
            return self._perceptron.flops_per_row
        with FlopCounterMode(display=False) as counter:
            self.rehearse()
        return int(counter.get_total_flops()) / PROBE_ROWS

    @property
    def has_batch_norm(self) -> bool:
        return any(isinstance(layer, nn.modules.batchnorm._BatchNorm) for layer in self._module.modules())

    def _trace(
        self, call: Callable[..., tuple[Tensor, Buffers]], x: Tensor, buffers: Buffers, inputs: Tensor, training: bool
    ) -> Forward:
        """A pass under autograd, which may change the buffers that it is given."""
        leaf = x.detach().requires_grad_()
        self._set_training(training)
        with torch.autocast(self.device.type, torch.bfloat16) if self._mixed and training else nullcontext():
            scores, buffers = call(leaf, buffers, inputs)
        scores = scores.to(x.dtype)

        def backward(at_scores: Tensor) -> Tensor:
            # As a scalar, since handing autograd a gradient makes it import SymPy, which takes a second.
            return torch.autograd.grad(scores.flatten().dot(at_scores.flatten()), leaf)[0]

        return Forward(scores.detach(), backward, tuple(buffer.detach() for buffer in buffers))

    def _call(self, x: Tensor, buffers: Buffers, inputs: Tensor) -> tuple[Tensor, Buffers]:
        tensors = self._unflatten(x) | dict(zip(self._buffers, buffers, strict=True))
        tensors |= {alias: tensors[name] for alias, name in self._ties.items()}
        scores = functional_call(self._module, tensors, (inputs,), tie_weights=False)
        return scores.reshape(self._scores_shape), tuple(tensors[name] for name in self._buffers)

    def _unflatten(self, x: Tensor) -> dict[str, Tensor]:
        pieces = zip(self._parameters.items(), x.split_with_sizes(self._sizes), strict=True)
        return {name: piece.view(tensor.shape) for (name, tensor), piece in pieces}

    def _set_training(self, training: bool) -> None:
        if self._module.training != training:
            self._module.train(training)

    def _check_fit(self, module: nn.Module) -> None:
        """Also gives lazy layers their sizes."""
        shape = (PROBE_ROWS, *self._input_shape)
        try:
            with torch.no_grad():
                output = module.eval()(torch.zeros(shape))
        except (RuntimeError, ValueError, IndexError) as error:
            raise InputError(f"model.name: {self._name} does not fit a batch of shape {shape}: {error}") from None
        found = tuple(output.shape) if isinstance(output, Tensor) else f"a {type(output).__name__}"
        if found != (PROBE_ROWS, self._outputs) and (found, self._outputs) != ((PROBE_ROWS,), 1):
            wanted = "one score a row" if self._outputs == 1 else f"{self._outputs} scores a row, one a class"
            raise InputError(
                f"model.name: {self._name} must give {wanted}, but gave {found} for a batch of shape {shape}; "
                "give its factory a parameter `outputs`, and end it with a layer of so many"
            )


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
