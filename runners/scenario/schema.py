"""What a scenario holds, and which class checks each of its tables."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, Self

import tomli_w
from pydantic import AfterValidator, Field, NonNegativeInt, PositiveInt, model_validator

from algorithms.base import Algorithm
from algorithms.compression import COMPRESSIONS, Compression
from algorithms.registry import ALGORITHMS
from netsim.errors import InputError, suggest
from netsim.faults import Faults
from netsim.hardware.compute_model import ComputeModel
from netsim.hardware.full_size import FullSize
from netsim.hardware.network_model import NetworkModel
from netsim.options import Choice, ExistingPath, Options
from netsim.topologies import TOPOLOGIES, Topology
from runners.common.user_code import Reference, is_reference, resolve_reference, short_name
from runners.scenario.stopping import Stop
from runners.scenario.user_algorithm import user_algorithm
from runners.scenario.user_compressor import user_compressor
from runners.tasks.base import TaskDefinition, TaskSettings
from runners.tasks.devices import CPU, DeviceRequest
from runners.tasks.modules.models import MODELS, Model, UserModel
from runners.tasks.registry import TASKS, find_task

EVALUATIONS = 20


@dataclass(frozen=True)
class Menu:
    """A table in which one key, the selector, picks the class that checks the others."""

    selector: str
    choices: Mapping[str, type[Choice]]
    default: str
    user_code: Callable[[str, list[Path]], type[Choice]] | None = None
    """Makes the class for a name such as "./file.py:thing", given the folders in which the file may be."""

    def pick(self, table: Mapping[str, Any], folders: list[Path]) -> type[Choice]:
        name = table.get(self.selector, self.default)
        if not isinstance(name, str):
            raise InputError(f"expected a name in quotes, got {name!r}; choose from {', '.join(self.choices)}")
        if name in self.choices:
            return self.choices[name]
        if self.user_code is not None and is_reference(name):
            return self.user_code(name, folders)
        hint = suggest(name, self.choices)
        if self.user_code is not None and not hint.endswith("?"):
            hint += ', or name your own as "./file.py:name"'
        raise InputError(f"{name!r} is unknown; {hint}")


MENUS = {
    "algorithm": Menu("name", ALGORITHMS, next(iter(ALGORITHMS)), user_algorithm),
    "topology": Menu("kind", TOPOLOGIES, "ring"),
    "model": Menu("name", MODELS, "mlp", UserModel.named),
    "compression": Menu("kind", COMPRESSIONS, "none", user_compressor),
}


def pick_task(name: object, folders: list[Path]) -> type[TaskDefinition]:
    if is_reference(name):
        return find_task(resolve_reference(str(name), folders))
    if not isinstance(name, str) or name not in TASKS:
        hint = suggest(str(name), TASKS)
        raise InputError(f"{name!r} is unknown; {hint}" + ', or name your own as "./file.py:Class"' * (hint[-1] != "?"))
    return TASKS[name]


def algorithms_for(task: type[TaskDefinition]) -> list[str]:
    return [name for name, algorithm in ALGORITHMS.items() if task.suits(algorithm)]


def check_task(task: type[TaskDefinition], algorithm: type[Algorithm]) -> None:
    if not task.suits(algorithm):
        suited = [name for name, other in TASKS.items() if other.suits(algorithm)]
        raise InputError(
            f"{algorithm.name} does not work with {short_name(task.name)}, but with {', '.join(suited)}; "
            f"change the task, or choose algorithm.name from {', '.join(algorithms_for(task))}"
        )


def tables_for(task: str) -> dict[str, type[Options] | Menu]:
    """The tables that apply to a run of this task, in the order in which they are written."""
    definition = find_task(task)
    return {
        "topology": MENUS["topology"],
        "network": NetworkModel,
        "compute": ComputeModel,
        **({"data": definition.data_options} if definition.data_options else {}),
        **({"model": MENUS["model"]} if definition.default_model else {}),
        "algorithm": MENUS["algorithm"],
        "compression": MENUS["compression"],
        "faults": Faults,
        "full_size": FullSize,
        "stop": Stop,
    }


class Scenario(Options):
    """One run."""

    task: Annotated[str, AfterValidator(Reference)]
    """The learning problem: one of the [tasks](#tasks), or your own as `"./file.py:Class"`. By default, the first task
    that the algorithm supports."""
    seed: int = Field(0, ge=0, lt=2**63)
    """The seed of all random draws."""
    steps: int | None = Field(400, ge=1, le=10**9)
    """The number of steps that each node takes. Methods that end by themselves, such as those for multilabel data,
    ignore it."""
    eval_every: PositiveInt | None = None
    """The number of steps between evaluations, each of which adds a row to metrics.csv. By default, `steps` / 20."""
    checkpoint_every: NonNegativeInt | None = None
    """The number of steps between checkpoints. By default, a run saves one only when it ends or is interrupted. With 0,
    it saves none."""
    profile: ExistingPath | None = None
    """A file from `gossiplab calibrate`, whose measured values replace [network] and [compute]."""
    native_all_reduce: bool = False
    """Under MPI, use the MPI library's all-reduce instead of gossiplab's ring. The library adds in a different order,
    so the model's last bits differ."""
    batch_nodes: bool = False
    """In simulation, take each step for all nodes in one call, which is much faster for many nodes and a small model.
    Times and bytes stay the same, but the model's last bits change. It changes nothing under MPI."""
    alone: bool = False
    """Train each node on its own data without any communication, whatever the method. This is the baseline of [each
    site alone](../how-to/sweeps.md#compare-with-training-alone-or-on-pooled-data)."""
    gradient_norm: bool = False
    """Also report the norm of the exact gradient at the averaged model. This costs a pass over all the data at each
    evaluation. The convex tasks always report it."""
    evaluate_nodes: bool = False
    """Also score [each node's own model](../how-to/sites.md#evaluate-each-nodes-own-model), on its own test rows where
    it has them. That adds metrics such as `mean_node_test_ap` and `worst_node_test_ap`, nodes.csv, and a folder for
    each node's model."""

    topology: Topology
    network: NetworkModel
    compute: ComputeModel
    data: Options | None = None
    model: Model | None = None
    algorithm: Algorithm
    compression: Compression
    faults: Faults
    full_size: FullSize
    stop: Stop

    @model_validator(mode="after")
    def _check_conditions(self) -> Self:
        algorithm, nodes = self.algorithm, self.topology.nodes
        self.definition.check(self.task_settings())
        if self.full_size.parameters and algorithm.ends_by_itself:
            raise ValueError(
                f"[full_size]: what {algorithm.name} sends does not follow a model's size; remove the table"
            )
        if self.alone and (algorithm.ends_by_itself or self.faults.asked()):
            raise ValueError("alone: it goes with methods that take steps, and without [faults]; remove one")
        if self.stop.is_set and algorithm.ends_by_itself:
            raise ValueError(f"[stop]: {algorithm.name} has a model only once all its work is done; remove the table")
        if self.compression.name != "none":
            algorithm.check_compression(self.compression.name)
            self.compression.check_use(short_name(algorithm.name), algorithm.compresses)
        for key, fault in self.faults.asked().items():
            if fault not in algorithm.tolerates:
                others = [name for name, other in ALGORITHMS.items() if fault in other.tolerates]
                raise ValueError(
                    f"faults.{key}: {algorithm.name} does not tolerate {fault!r}; "
                    f"remove the key, or choose from {', '.join(others)}"
                )
        named = {"nodes_down": [outage.node for outage in self.faults.nodes_down]}
        named["links_down"] = [end for outage in self.faults.links_down for end in outage.link]
        for key, ranks in named.items():
            if max(ranks, default=0) >= nodes:
                raise ValueError(f"faults.{key}: {max(ranks)} is not one of the nodes 0 to {nodes - 1}")
        return self

    @property
    def definition(self) -> type[TaskDefinition]:
        return find_task(self.task)

    def task_settings(self, device: DeviceRequest = CPU, ranks: range | None = None) -> TaskSettings:
        nodes, switches = self.topology.nodes, (self.gradient_norm, self.batch_nodes, self.evaluate_nodes, self.alone)
        tables = self.algorithm, self.data, self.model
        return TaskSettings(self.seed, nodes, ranks or range(nodes), device, *tables, *switches)

    def resolved(self, planned_steps: int | None = None) -> Self:
        """The same run, with the defaults that depend on its length filled in: as first planned, if it was extended."""
        if self.algorithm.ends_by_itself or self.steps is None:
            return self.model_copy(update={"steps": None, "eval_every": None})
        steps = planned_steps or self.steps
        eval_every = self.eval_every or max(1, steps // EVALUATIONS)
        return self.model_copy(update={"eval_every": eval_every, "algorithm": self.algorithm.for_steps(steps)})

    def to_toml(self) -> str:
        """A profile's values stand in their tables, so the text needs no profile."""
        document = self.model_dump(mode="json", exclude={*TABLES, "profile"}, exclude_none=True)
        for name in tables_for(self.task):
            options = getattr(self, name)
            selected = {MENUS[name].selector: options.name} if name in MENUS else {}
            document[name] = selected | options.model_dump(mode="json", exclude_none=True)
        if not self.full_size.parameters:
            del document["full_size"]
        if not self.stop.is_set:
            del document["stop"]
        return tomli_w.dumps(document)


TABLES = ("topology", "network", "compute", "data", "model", "algorithm", "compression", "faults", "full_size", "stop")
