"""Which items of a map-style Dataset go to which node, and which are held out. Nothing here loads an item."""

from collections.abc import Callable, Mapping, Sequence
from functools import cache
from typing import Any, NamedTuple

import numpy as np
from torch.utils.data import DataLoader, Dataset, IterableDataset

from netsim.errors import InputError
from netsim.limits import require_memory
from netsim.seeding import random_stream
from runners.common.user_code import running_user_code
from runners.tasks.datasets.torch_task import TorchTask, as_dataset
from runners.tasks.supervised.partitions import DEFAULT_ALPHA, Population, share_out


class Items(NamedTuple):
    name: str
    """Of their Dataset, for messages."""
    dataset: Any
    indices: np.ndarray | range


class Splits(NamedTuple):
    shard: Callable[[int], Items]
    held_out: Callable[[range], dict[str, list[Items]]]
    """The parts of "test" and "val", where there are any: those of some nodes, or the one that all have in common.
    Only a process that evaluates asks for them."""
    is_by_node: Callable[[], bool] = lambda: False
    """Whether the user gives each node its own training or test set."""


def whole(name: str, data: Any) -> Items:
    dataset = as_dataset(data)
    if isinstance(dataset, DataLoader):
        raise InputError(f"{name} is a DataLoader; give its .dataset, and set algorithm.batch_size and collate_fn")
    is_map_style = hasattr(dataset, "__len__") and hasattr(dataset, "__getitem__")
    if isinstance(dataset, IterableDataset) or not is_map_style or isinstance(dataset, str) or hasattr(dataset, "iloc"):
        found = "an IterableDataset" if isinstance(dataset, IterableDataset) else f"a {type(dataset).__name__}"
        raise InputError(
            f"{name} is {found}, but a step's batch is drawn by index, so that a run can repeat and resume; "
            "give a map-style Dataset, with __len__ and __getitem__, or a list of the items"
        )
    with running_user_code(f"the length of {name}"):
        return Items(name, dataset, range(len(dataset)))


def split(task: TorchTask, seed: int, nodes: int) -> Splits:
    with running_user_code("train_set"):
        train = task.train_set()
    own_set = _by_node("the training set", train, nodes)
    if own_set is not None and task.partition != "iid":
        raise InputError("data.partition: each node has a set of its own, so there is nothing to share out; remove it")

    @cache
    def divide(rank: int) -> dict[str, Items]:
        items, parts = whole("the training set", train) if own_set is None else own_set(rank), {}
        for part, share in ("test", task.test_share), ("val", task.validation):
            if share:
                items, parts[part] = _hold_out(items, share, random_stream(seed, f"{part} split", rank))
        return parts | {"train": items}

    shards = None if own_set else _share_out(divide(0)["train"], task, nodes, random_stream(seed, "partition"))

    @cache
    def test_set() -> Any:
        with running_user_code("test_set"):
            return task.test_set()

    @cache
    def test_sets() -> Callable[[range], list[Items]] | None:
        if (test := test_set()) is None:
            return None
        if task.test_share:
            raise InputError("data.test_share: there is a test set already; remove the key")
        if (own_test := _by_node("the test set", test, nodes)) is None:
            common = [whole("the test set", test)]
            return lambda _: common
        own_test = cache(own_test)
        return lambda ranks: list(map(own_test, ranks))

    def held_out(ranks: range) -> dict[str, list[Items]]:
        tests = test_sets()
        owners = (ranks if own_set else range(1)) if task.test_share or task.validation else ()
        parts = {part: [divide(rank)[part] for rank in owners if part in divide(rank)] for part in ("test", "val")}
        if tests is not None:
            parts["test"] = tests(ranks)
            if len(ranks) == nodes and not any(len(items.indices) for items in parts["test"]):
                raise InputError("the test set is empty; give it items, or leave it out")
        return {part: found for part, found in parts.items() if found}

    def is_by_node() -> bool:
        return bool(own_set or _by_node("the test set", test_set(), nodes))

    return Splits(shards.__getitem__ if shards else lambda rank: divide(rank)["train"], held_out, is_by_node)


def _by_node(name: str, data: Any, nodes: int) -> Callable[[int], Items] | None:
    """None if it is one set for all."""
    if callable(data) and not hasattr(data, "__getitem__"):

        def made(rank: int) -> Items:
            with running_user_code(f"making {name} of node {rank}"):
                dataset = data(rank, nodes)
            return whole(f"{name} of node {rank}", dataset)

        return made
    # A tuple of arrays is one set, with a row of each for an item.
    listed = as_dataset(data) if isinstance(data, tuple) else data
    if not isinstance(listed, list | tuple) or not data:
        return None
    # So few entries are hardly the items of a whole set.
    are_few = len(data) == nodes or (len(data) <= 2 * nodes and isinstance(data[0], tuple))
    if not all(_is_a_set(each, are_few) for each in data):
        return None
    for_test = '. If the second is for testing, write data={"path": train, "test_path": test}' * (len(data) == 2)
    if for_test and isinstance(data, tuple):
        raise InputError(f"{name} is a pair of sets; to give each node one, put them in a list{for_test}")
    if len(data) != nodes:
        mend = f"set topology.nodes = {len(data)}{for_test}"
        raise InputError(f"{name} is a list of {len(data)} sets, for {nodes} nodes; {mend}")
    return lambda rank: whole(f"{name} of node {rank}", data[rank])


def _is_a_set(thing: Any, in_doubt: bool) -> bool:
    """And not an item. A list, or arrays of one length, may be either."""
    lengths = {tuple(getattr(each, "shape", ()))[:1] for each in (thing if isinstance(thing, tuple) else [thing])}
    are_rows = len(lengths) == 1 and all(lengths) and not hasattr(thing, "keys")
    if isinstance(thing, list) or (are_rows and not isinstance(thing, Dataset)):
        return in_doubt
    is_item = isinstance(thing, Sequence | Mapping) or hasattr(thing, "dtype") or hasattr(thing, "keys")
    return isinstance(thing, Dataset | DataLoader) or (hasattr(thing, "__getitem__") and not is_item)


def _hold_out(items: Items, share: float, random: np.random.Generator) -> tuple[Items, Items]:
    if (count := len(items.indices)) < 2:
        raise InputError(f"{items.name} has too few items ({count}) to hold any out")
    held = min(max(round(share * count), 1), count - 1)
    shuffled = _shuffled(items, random)
    return items._replace(indices=np.sort(shuffled[held:])), items._replace(indices=np.sort(shuffled[:held]))


def _share_out(items: Items, task: TorchTask, nodes: int, random: np.random.Generator) -> list[Items]:
    count = len(items.indices)
    if task.partition == "contiguous":
        shares = [items.indices[count * rank // nodes : count * (rank + 1) // nodes] for rank in range(nodes)]
    elif task.partition == "iid":
        shuffled = _shuffled(items, random)
        shares = [np.sort(shuffled[rank::nodes]) for rank in range(nodes)]
    else:
        targets = np.asarray(getattr(items.dataset, "targets", ()))
        if targets.shape != (len(items.dataset),):
            raise InputError(
                f'data.partition = "{task.partition}" needs each item\'s class without loading it; '
                "give the Dataset an attribute `targets` that lists them, as torchvision's have"
            )
        indices = _as_array(items.indices)
        classes = np.unique(targets[indices], return_inverse=True)[1]
        population = Population(np.zeros(count, bool), classes, None, task.alpha or DEFAULT_ALPHA)
        shares = [indices[rows] for rows in share_out(task.partition, population, nodes, random)]
    return [items._replace(indices=share) for share in shares]


def _shuffled(items: Items, random: np.random.Generator) -> np.ndarray:
    what = f"shuffling the indices of {len(items.indices):,} items"
    require_memory(24 * len(items.indices), what, 'use data.partition = "contiguous", or a set for each node')
    return _as_array(items.indices)[random.permutation(len(items.indices))]


def _as_array(indices: np.ndarray | range) -> np.ndarray:
    return np.arange(indices.start, indices.stop) if isinstance(indices, range) else indices
