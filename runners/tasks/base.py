"""A task: what is learnt, from which data, and how it is judged.

The class declares the task, and its module imports nothing heavy at its top, since checking a scenario loads it. An
instance holds one run's data and model. It hands each node its share, and judges what the nodes have learnt.
"""

import math
import operator
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple, TypeAlias

import numpy as np

from algorithms.base import Algorithm
from algorithms.descent import Descent
from algorithms.tasks import DifferentiableTask, Task
from netsim.errors import InputError
from netsim.names import DATA, Names, place_by_name
from netsim.options import Options
from netsim.payloads import Array, Payload
from runners.common.annotations import Axes
from runners.common.file_log import note_corrected
from runners.common.metrics import OVER_NODES, Metric, Metrics
from runners.storage.results import RunFolder
from runners.tasks.devices import DeviceRequest

if TYPE_CHECKING:
    from runners.tasks.stacked.shares import StackedTask

Curve: TypeAlias = tuple[dict[str, Any], dict[str, np.ndarray]]
"""A run's summary and its metrics.csv."""
OnceAHost: TypeAlias = Callable[[Callable[[], Any]], Any]
"""Calls a function, and lets the ranks of a host share the arrays of its result. All ranks must call it alike."""
Exchange: TypeAlias = Callable[[list[Any]], list[Any]]
"""Before a run: joins the lists that all processes give, in rank order. All must call it alike."""
PLACED_IN_TURN = "which placed the nodes in turn and not by name (topology.match_names = false still does)"
CONSENSUS_DISTANCE = {"consensus_distance": Metric("consensus distance", "min", vanishes=True)}
GRADIENT_NORM = {"gradient_norm": Metric("gradient norm", "min", vanishes=True)}


class OtherRanks(NamedTuple):
    """How a task whose data stay at their sites reaches the other processes. By default there are none."""

    exchange: Exchange = list
    ask: Callable[[Payload], list[Payload]] = lambda _: []
    """Within `evaluate`: what the task's `answer` gives in each of them, in rank order."""


class TaskSettings(NamedTuple):
    """All that a task may know of its run."""

    seed: int
    nodes: int
    ranks: range
    """The nodes that live in this process."""
    device: DeviceRequest
    algorithm: Any
    data: Any = None
    model: Any = None
    gradient_norm: bool = False
    batch_nodes: bool = False
    evaluate_nodes: bool = False
    alone: bool = False
    once_a_host: OnceAHost = operator.call
    others: OtherRanks = OtherRanks()
    names: Names = ()
    """The topology's names for the nodes, if the data are to follow them."""


class Evaluation(NamedTuple):
    metrics: dict[str, float | None]
    """The headline metric first. None is undefined."""
    weights: dict[str, np.ndarray]
    files: Callable[[], dict[str, str]] = dict
    """Makes further text files by name, if this turns out to be the last evaluation."""
    extras: Mapping[str, float] = {}
    """Further numbers for the summary."""
    warnings: Sequence[str] = ()
    of_pooled_sites: Sequence[Mapping[str, float | None]] = ()
    """Under `evaluate_nodes`, where one node stands for many sites: its metrics on each one's own held-out rows."""


class Prediction(NamedTuple):
    rows: Iterable[list[object]]
    """The table to write, its header first."""
    metrics: dict[str, float | None]
    """Empty where the data have no labels."""
    notes: list[str]


class Standalone(NamedTuple):
    """A trained model that takes raw rows and needs nothing of ours once it is traced."""

    module: Any
    example: Any
    """A batch of two rows or more."""
    about: dict[str, Any]
    """Its `input` and `output` in words, and the lists that a caller needs to make or read them."""


class TaskFigure(NamedTuple):
    file: str
    draw: Callable[[list[Axes]], None]
    panels: int = 1
    title: str = ""
    """What follows the run's name."""
    width: float = 1
    logarithmic: bool = False
    """On all axes, of which the panels then share none."""


class Guide(NamedTuple):
    """What theory says of a metric against steps."""

    label: str
    steps: np.ndarray
    values: np.ndarray
    group: int | None = None
    """The group of runs that it is for. One for all is a power law, and makes the axes logarithmic."""


class TaskDefinition(ABC):
    name: ClassVar[str]
    algorithm_base: ClassVar[type[Algorithm]] = Descent
    """What its methods derive from. It relies on that class's options and state."""
    data_options: ClassVar[type[Options] | None] = None
    """What checks its [data] table."""
    default_model: ClassVar[str | None] = None
    """None if it has no [model] table."""
    heeds: ClassVar[set[str]] = set()
    """Of the keys that `check` refuses, those that mean something here."""
    metrics: ClassVar[Metrics] = Metrics()
    """All that it may report, in a run or a prediction."""
    many_labels_a_row: ClassVar[bool] = False
    predicts_with: ClassVar[set[str]] = set()
    """The tables and keys of the run's scenario, besides [model], that `predict` needs."""
    predicts_objects: ClassVar[bool] = False
    """Whether `predict` takes the Python API's data as they are, and not only as a file."""
    not_exported: ClassVar[str] = "its result is one vector, which is `x` in model.safetensors"
    """Why it has no `standalone` model, and what to use instead."""

    device = "cpu"
    batches_gradients = False
    """Whether, where nodes step one by one, gradients that fall at the same time are taken in one call."""
    model_bytes: int
    itemsize = 4
    """The bytes of each of the model's numbers."""
    goals: list[str]
    """The metrics of this run that training improves, on which a sweep may set a target."""
    data_names: Names = ()
    """What the data call each node's share, in rank order."""
    node_rows: Sequence[int] = ()
    """Each node's training rows, where they are known."""
    own_sites: Sequence[int] = ()
    """With a file for each site: the places in that list of those that this process has read."""

    def __init__(self, settings: TaskSettings) -> None:
        self.settings, self.algorithm, self.options = settings, settings.algorithm, settings.data
        self.notes: list[str] = []
        self.warnings: list[str] = []

    @classmethod
    def suits(cls, algorithm: type[Algorithm]) -> bool:
        is_general = issubclass(algorithm, cls.algorithm_base) and set(algorithm.tasks) >= set(cls.algorithm_base.tasks)
        return is_general or cls.name in algorithm.tasks

    @classmethod
    def define(cls, metric: str) -> Metric | None:
        """None for a metric that is not this task's."""
        return cls.metrics.get(metric)

    @classmethod
    def is_of_test_data(cls, metric: str) -> bool:
        """If so, a sweep does not tune on it unasked."""
        return "test" in metric.split("_")

    @classmethod
    def is_of_mean(cls, metric: str) -> bool:
        """Whether it judges the averaged model, and not what the nodes hold themselves."""
        return cls.define(metric) is not None and metric not in CONSENSUS_DISTANCE

    @classmethod
    def check(cls, settings: TaskSettings) -> None:
        """Refuses, before any data are read, a key that would do nothing."""
        positives = getattr(settings.algorithm, "positives_per_batch", 0)
        for key, is_set, reason in [
            ("gradient_norm", settings.gradient_norm, f"{settings.algorithm.name} trains no [model]"),
            ("batch_nodes", settings.batch_nodes, f"in the {cls.name} task the nodes take no steps together"),
            ("evaluate_nodes", settings.evaluate_nodes, f"in the {cls.name} task a node has no model of its own"),
            ("algorithm.positives_per_batch", positives, f"the {cls.name} task has no positives"),
        ]:
            if is_set and key not in cls.heeds:
                raise InputError(f"{key}: {reason}; remove this key")

    def _match_shares(self, names: Names) -> list[int]:
        """For data whose shares have names: which share each rank takes."""
        placement = place_by_name(self.settings.nodes, [self.settings.names], names, DATA)
        if not placement.is_in_turn:
            note_corrected(PLACED_IN_TURN)
        self.data_names = [names[place] for place in placement.places]
        self.warnings += placement.warnings
        return placement.places

    def can_pool(self) -> bool:
        """Whether the same settings give a single node all the data."""
        return True

    @abstractmethod
    def share(self, rank: int) -> Task: ...

    def stack(self, shares: Sequence[Any]) -> "StackedTask":
        """All nodes' shares as one, for `batch_nodes`."""
        from runners.tasks.stacked.shares import StackedGradients, StackedTask

        return StackedGradients(shares) if isinstance(shares[0], DifferentiableTask) else StackedTask(shares)

    def snapshot(self, share: Any, state: Any) -> tuple[Array, ...]:
        """What `evaluate` needs of a node's state."""
        return (state.x,)

    @abstractmethod
    def evaluate(self, snapshots: Sequence[tuple[Array, ...]]) -> Evaluation:
        """Judge all nodes at one step, in rank order."""

    def answer(self, question: Payload) -> Payload:
        """The part of `evaluate` that needs the data of this process's node."""
        raise NotImplementedError

    def evaluate_node(self, share: Any, state: Any) -> dict[str, float | None]:
        """Under `evaluate_nodes`: judge one node's own model, in that node's process."""
        raise NotImplementedError

    def weights_at(self, state: Any) -> dict[str, np.ndarray]:
        """Under `evaluate_nodes`: that model, as it is saved."""
        raise NotImplementedError

    def model_files(self) -> dict[str, str]:
        """The text files that a saved model needs beside it, by name."""
        return {}

    def _of_nodes(self, goals: Sequence[str]) -> list[str]:
        """The further goals that `evaluate_nodes` makes of these."""
        return [prefix + name for name in goals for prefix in OVER_NODES] * self.settings.evaluate_nodes

    def is_finite(self, state: Any) -> Any:
        """False once a node has diverged. May be a tensor."""
        return True

    def progress(self, state: Any) -> tuple[int, int] | None:
        """How much is done and of how much, from node 0's state, where that is not counted in steps."""
        return None

    def describe(self) -> dict[str, str]:
        """Rows for the plan that is shown before a run."""
        return {}

    @classmethod
    def predict(cls, run: RunFolder, settings: TaskSettings, data: Path, top: int | None) -> Prediction:
        raise InputError(f"{run.path} is a run of the {cls.name} task, which has no model for new data")

    @classmethod
    def standalone(cls, run: RunFolder, settings: TaskSettings) -> Standalone:
        raise InputError(f"{run.path} cannot be exported: {cls.not_exported}")

    @classmethod
    def figures(cls, run: RunFolder, summary: dict[str, Any]) -> list[TaskFigure]:
        """Beside the course of the headline metric, or under that figure's name in its place."""
        return []

    @classmethod
    def guides(cls, metric: str, groups: list[list[Curve]]) -> list[Guide]:
        """For a figure that compares groups of runs."""
        return []


def average(arrays: Sequence[np.ndarray]) -> np.ndarray:
    """Summed in rank order and double precision, so that equal arrays average to themselves."""
    total = np.zeros(arrays[0].shape)
    for array in arrays:
        total += array
    total /= len(arrays)
    return total


def is_paid_for(rows: Mapping[str, Any], are_joined: bool = True) -> Any:
    """For one evaluation or many. Their mean counts only if the nodes agree, or have sent what could join them."""
    (distance,) = CONSENSUS_DISTANCE
    return (rows.get(distance, 0) == 0) | ((rows["bytes_sent"] > 0) & are_joined)


def consensus_distance(vectors: Sequence[np.ndarray], mean: np.ndarray) -> float:
    """The root of the nodes' mean squared distance from the mean."""
    squares = 0.0
    for vector in vectors:
        offset = vector - mean
        squares += float(np.square(offset, out=offset).sum())
    return math.sqrt(squares / len(vectors))
