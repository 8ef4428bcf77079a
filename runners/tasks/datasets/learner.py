"""A module, a task's loss and a Dataset at work: batches that are loaded as they are needed, and passes over them."""

import random
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import cached_property
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from algorithms.tasks import Buffers, DifferentiableTask, Gradient
from netsim.errors import InputError
from runners.common.user_code import running_user_code
from runners.tasks.datasets.splits import Items
from runners.tasks.datasets.torch_task import TorchTask
from runners.tasks.modules.flat_module import CPU_DEVICE, UNREPEATABLE, FlatModule, count_flops, seeded, torch_seed

DETACHED = (
    "the loss does not depend on the model's parameters; compute it from the `model` that it is given, which is a "
    "copy of yours, and without detach(), no_grad() or NumPy"
)


@contextmanager
def keyed(seed: int, device: torch.device) -> Iterator[None]:
    """Seeds the global generators, from which transforms and layers draw, and leaves them as they were."""
    states = random.getstate(), np.random.get_state()  # noqa: NPY002
    random.seed(seed)
    np.random.seed(seed)  # noqa: NPY002
    try:
        with seeded(seed, device):
            yield
    finally:
        random.setstate(states[0])
        np.random.set_state(states[1])  # noqa: NPY002


def load_batch(task: TorchTask, items: Items, places: Sequence[int], device: torch.device) -> Any:
    """As a DataLoader would."""
    indices = [int(items.indices[place]) for place in places]
    if getattr(items.dataset, "__getitems__", None):
        with running_user_code(f"loading one of the items {indices} of {items.name}"):
            loaded = items.dataset.__getitems__(indices)
    else:
        loaded = []
        with running_user_code(lambda: f"loading item {indices[len(loaded)]} of {items.name}"):
            loaded.extend(items.dataset[index] for index in indices)
    with running_user_code(f"collating items of {items.name} (see collate_fn)"):
        batch = task.collate(loaded)
    return batch if device == CPU_DEVICE else _moved(batch, device)


def _moved(batch: Any, device: torch.device) -> Any:
    if hasattr(batch, "to"):
        return batch.to(device)
    if isinstance(batch, Mapping):
        return {key: _moved(value, device) for key, value in batch.items()}
    if isinstance(batch, tuple | list):
        return getattr(batch, "_make", type(batch))(_moved(value, device) for value in batch)
    return batch


def checked_loss(task: TorchTask, module: nn.Module, batch: Any) -> Tensor:
    with running_user_code("the loss"):
        loss = task.loss(module, batch)
    if not isinstance(loss, Tensor) or loss.numel() != 1 or not loss.is_floating_point():
        found = f"a tensor of shape {tuple(loss.shape)} and {loss.dtype}" if isinstance(loss, Tensor) else repr(loss)
        raise InputError(
            f"the loss must be one real number in a tensor, but gave {found[:80]}; "
            "return the mean over the batch, with .mean() and without .item()"
        )
    return loss.reshape(())


class Learner:
    """Shared by the nodes of a process."""

    def __init__(self, task: TorchTask, flat: FlatModule, sample: Items, batch_size: int) -> None:
        """`sample` is a node's shard, on which to rehearse."""
        self.task, self.flat, self._sample, self._batch_size = task, flat, sample, batch_size
        self._needs_autograd = False

    def gradient(self, x: Tensor, buffers: Buffers, items: Items, places: Sequence[int], seed: int) -> Gradient:
        def loss(module: nn.Module) -> Tensor:
            value = checked_loss(self.task, module, batch)
            if not value.requires_grad:
                raise InputError(DETACHED)
            return value

        with keyed(seed, self.flat.device):
            batch = load_batch(self.task, items, places, self.flat.device)
            with running_user_code("the backward pass"):
                return self.flat.gradient(x, buffers, loss, len(places))

    def batches(self, parts: Sequence[Items], size: int = 0) -> Iterator[tuple[Any, int]]:
        """In order, each with its number of items."""
        size = size or self._batch_size
        for items in parts:
            for start in range(0, len(items.indices), size):
                places = range(start, min(start + size, len(items.indices)))
                yield load_batch(self.task, items, places, self.flat.device), len(places)

    @contextmanager
    def evaluating(self) -> Iterator[None]:
        """Every evaluation makes the same draws."""
        with keyed(0, self.flat.device), torch.set_grad_enabled(self._needs_autograd):
            yield

    def mean_loss(self, parts: Sequence[Items], size: int = 0) -> float:
        """At the loaded weights."""
        with self.evaluating():
            losses = [
                (float(checked_loss(self.task, self.flat.module, batch).detach()), count)
                for batch, count in self.batches(parts, size)
            ]
        return sum(loss * count for loss, count in losses) / sum(count for _, count in losses)

    def rehearse(self) -> list[str]:
        """Finds mistakes before the run, and takes torch's slow first pass off the clock. Returns warnings."""
        first, second = (self._rehearse().value.nan_to_num() for _ in range(2))
        # The loss may have a gradient for another module, such as the user's original.
        if all(parameter.grad is None for parameter in self.flat.parameters.values()):
            raise InputError(DETACHED)
        self.flat.load(*self.flat.start, training=False)
        try:
            self.mean_loss([self._sample._replace(indices=self._sample.indices[: self._batch_size])])
        except InputError:
            # The loss may differentiate the model, as a physics-informed one does.
            self._needs_autograd = True
        return [UNREPEATABLE] if first.is_cpu and not first.equal(second) else []

    @cached_property
    def flops_per_item(self) -> float:
        return count_flops(self._rehearse) / min(self._batch_size, len(self._sample.indices))

    def _rehearse(self) -> Gradient:
        return self.gradient(*self.flat.start, self._sample, range(min(self._batch_size, len(self._sample.indices))), 0)


class DatasetShard(DifferentiableTask):
    # One item may be a whole graph or document.
    fewest_rows = 1

    def __init__(self, seed: int, rank: int, items: Items, learner: Learner) -> None:
        super().__init__(seed, rank)
        self.rows, self.items, self._learner = len(items.indices), items, learner

    @property
    def shapes(self) -> dict[str, tuple[int, ...]]:
        return self._learner.flat.shapes

    def initial_model(self) -> tuple[Tensor, Buffers]:
        return self._learner.flat.start

    def gradient(self, x: Tensor, buffers: Buffers, t: int, rows: int) -> Gradient:
        stream = self.random("batch", t)
        places = range(self.rows) if rows >= self.rows else stream.choice(self.rows, rows, replace=False).tolist()
        return self._learner.gradient(x, buffers, self.items, places, torch_seed(stream))

    def flops(self, rows: int) -> float:
        return self._learner.flops_per_item * rows

    def sample(self, most: int) -> Items:
        """The same items at every call."""
        if most >= self.rows:
            return self.items
        places = np.sort(self.random("sample").choice(self.rows, most, replace=False))
        return self.items._replace(indices=np.array([self.items.indices[place] for place in places]))
