"""What a user writes for a task of their own, and the same for a Dataset and a loss that are simply given."""

from collections.abc import Iterable, Mapping
from functools import cached_property
from pathlib import Path
from typing import Any, ClassVar, Literal, Self

import numpy as np
from pydantic import Field, model_validator

from algorithms.base import Direction
from netsim.errors import InputError
from netsim.options import Options
from runners.common.user_code import CodeReference, load_reference


class TorchTask(Options):
    """A task of your own. Its typed fields are the keys of [data], beside these."""

    metric_directions: ClassVar[dict[str, Direction]] = {}
    """For the names that `metrics` gives, whether less or more is better."""
    costless_keys: ClassVar = {"test_path", "test_share", "validation", "partition", "alpha"}

    test_share: float = Field(0.0, ge=0, lt=1)
    """The fraction of the items held out for testing, where there is no test set."""
    validation: float = Field(0.0, ge=0, lt=1)
    """The fraction of the training items held out for tuning."""
    partition: Literal["iid", "contiguous", "dirichlet", "label"] = "iid"
    """How a single Dataset is divided among the nodes: at random, in contiguous blocks, or by the classes in its
    `targets`, as for tables."""
    alpha: float | None = Field(None, gt=0, le=1e9)
    """The concentration of the `dirichlet` partition, 0.5 by default. Smaller values give more skew."""

    @model_validator(mode="after")
    def _check_alpha(self) -> Self:
        if self.alpha is not None and self.partition != "dirichlet":
            raise ValueError(f'`alpha` goes with partition = "dirichlet", not "{self.partition}"')
        return self

    def build_model(self) -> Any:
        """The module, unless [model] names another. Torch is seeded."""
        raise InputError('there is no model; give `model=`, or set model.name = "./file.py:factory"')

    def train_set(self) -> Any:
        """A Dataset to share out; a list with one for each node; or a function of (rank, nodes) that gives one."""
        raise NotImplementedError

    def test_set(self) -> Any:
        """The same kinds of thing, or None."""

    def loss(self, model: Any, batch: Any) -> Any:
        """The mean over the batch, as a scalar tensor."""
        raise NotImplementedError

    def collate(self, items: list[Any]) -> Any:
        from torch.utils.data import default_collate

        return default_collate(items)

    def metrics(self, model: Any, batches: Iterable[Any]) -> Mapping[str, Any]:
        """Numbers beside the loss, from all the batches of the test or the validation set."""
        return {}

    def prediction_set(self, path: Path) -> Any:
        """The Dataset in a file that `predict` is given."""
        from runners.data.arrays import read_one_array

        return as_dataset(read_one_array(path))

    def predict(self, model: Any, batch: Any) -> Any:
        """A tensor with a row for each item, or a dict of columns."""
        if isinstance(batch, Mapping):
            output = model(**{key: value for key, value in batch.items() if key not in ("label", "labels")})
        else:
            output = model(batch[0] if isinstance(batch, tuple | list) else batch)
        return getattr(output, "logits", output[0] if isinstance(output, tuple) else output)


class GivenTask(TorchTask):
    """Each key names a Python object as "./file.py:name". The Python API takes the objects themselves."""

    path: CodeReference | None = None
    """The training items: a map-style Dataset, a list with one for each node, or a function of (rank, nodes)."""
    test_path: CodeReference | None = None
    """The test items."""
    loss_function: CodeReference | None = None
    """A function of the model and a batch that gives the mean loss. In the Python API, `loss`."""
    collate_fn: CodeReference | None = None
    """The function that turns a list of items into a batch. By default, torch's own."""

    def train_set(self) -> Any:
        if self.path is None or self.loss_function is None:
            raise InputError("the dataset task needs data.path and data.loss_function; in Python, `data` and `loss`")
        if type(criterion := self._functions[0]).__module__ == "torch.nn.modules.loss":
            raise InputError(
                f"loss: {type(criterion).__name__} takes outputs and targets, but a loss takes the model and a batch; "
                "write lambda model, batch: criterion(model(batch[0]), batch[1])"
            )
        return load_reference(self.path)

    def test_set(self) -> Any:
        return self.test_path and load_reference(self.test_path)

    def loss(self, model: Any, batch: Any) -> Any:
        return self._functions[0](model, batch)

    def collate(self, items: list[Any]) -> Any:
        return (self._functions[1] or super().collate)(items)

    @cached_property
    def _functions(self) -> list[Any]:
        """Looked up once, and not in each step."""
        return [reference and load_reference(reference) for reference in (self.loss_function, self.collate_fn)]


def as_dataset(data: Any) -> Any:
    """Arrays or tensors, alone or as a tuple, are taken row by row. NumPy's floats become torch's default."""
    import torch

    arrays = data if isinstance(data, tuple) else (data,)
    if not arrays or not all(isinstance(array, np.ndarray | torch.Tensor) for array in arrays):
        return data
    if len(lengths := {len(array) for array in arrays}) > 1:
        raise InputError(f"data: its arrays have {' and '.join(map(str, sorted(lengths)))} rows; give each as many")
    floats = (isinstance(array, np.ndarray) and array.dtype.kind == "f" for array in arrays)
    tensors = [
        torch.tensor(array, dtype=torch.get_default_dtype() if is_float else None)
        if isinstance(array, np.ndarray)
        else array
        for array, is_float in zip(arrays, floats, strict=True)
    ]
    return torch.utils.data.TensorDataset(*tensors) if isinstance(data, tuple) else tensors[0]
