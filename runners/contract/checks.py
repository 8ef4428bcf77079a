"""What every algorithm has to keep, tried on a few steps of a small run. Each check returns what is wrong, or None."""

import contextlib
import io
import itertools
import math
import os
import shutil
import subprocess
import sys
from collections import Counter, defaultdict, deque
from collections.abc import Callable, Iterable, Sequence
from functools import cached_property
from pathlib import Path

from netsim import Communicator, InputError, Pending
from netsim.backends.endpoint import OUT_OF_STEP
from netsim.backends.simulated import Simulation
from netsim.mailbox import Tag
from netsim.payloads import Payload
from netsim.views import View
from runners.checkpoints.files import newest_first
from runners.checkpoints.states import UnsavableError, pack, record_classes_in
from runners.scenario.loading import load_scenario
from runners.scenario.schema import Scenario
from runners.storage.results import METRICS, SCENARIO, SUMMARY, RunFolder
from runners.tasks.devices import CPU
from runners.training.experiment import Experiment
from runners.training.launch import RunRequest, launch
from runners.training.node import Node
from runners.training.reporter import Reporter
from runners.training.runtimes import Simulator

UNEVEN = [
    'network={fabric="switch", latency="30 ms", uplink="1 Mbit/s", latency_spread=0.9, uplink_spread=0.9}',
    'compute={step_time="50 ms", spread=0.9, jitter=0.9}',
]
NUMBERS = {"model_sha256": "weights", "bytes_sent": "bytes"}
MPI_PATIENCE_S = 300
AUDITED_LENGTHS = 3


class Audit:
    """A simulated run in which every step is watched: what it sends and receives, and what it does to its state."""

    def __init__(self, scenario: Scenario) -> None:
        self.unread: defaultdict[tuple[int, int, Tag], deque[int]] = defaultdict(deque)
        """By source, target and tag: the steps that sent the messages which have not been received."""
        self.unwaited: dict[tuple[int, Tag], int] = {}
        """By node and tag: the steps that started the all-reduces which have not been waited for."""
        self.in_flight: Counter[int] = Counter()
        """After so many steps: how many of both were under way, as far as they were taken in the end."""
        self.too_early: str | None = None
        self.depends_on_timing = False
        self.first_change: int | None = None
        """The first step that changed the state that it was given."""
        self.unsavable: str | None = None
        self._experiment = Experiment(scenario, CPU)
        self.steps = scenario.steps or 0
        Simulation(*self._experiment.hardware()).run(self._run_node)

    async def _run_node(self, comm: Communicator) -> None:
        algorithm, node = self._experiment.scenario.algorithm, Node(self._experiment, comm.rank)
        while not (algorithm.is_done(node.state) if algorithm.ends_by_itself else node.steps == self.steps):
            given, before = node.state, self._packed(node.state)
            await node.step(_Bookkeeper(comm, self, node.steps))
            if self._packed(given) != before:
                self.first_change = min(self.first_change or node.steps, node.steps)
        if self.steps and not algorithm.asynchronous:
            await node.finish(_Bookkeeper(comm, self, node.steps))
        try:
            node.pack()
        except UnsavableError as error:
            self.unsavable = str(error)

    @staticmethod
    def _packed(state: object) -> bytes | None:
        try:
            return pack(state, {kind.__name__: kind for kind in record_classes_in(state)})
        except UnsavableError:
            return None


class _Bookkeeper(View):
    def __init__(self, inner: Communicator, audit: Audit, t: int) -> None:
        super().__init__(inner)
        self._audit, self._t = audit, t

    def send(self, payload: Payload, to: int | Iterable[int], tag: Tag = 0) -> None:
        targets = list(to) if isinstance(to, Iterable) else [to]
        for target in targets:
            self._audit.unread[self.rank, target, tag].append(self._t)
        super().send(payload, targets, tag)

    async def recv(self, source: int, tag: Tag = 0) -> Payload:
        payload = await super().recv(source, tag)
        sent = self._audit.unread[source, self.rank, tag].popleft()
        self._audit.in_flight.update(range(sent + 1, self._t + 1))
        if sent > self._t:
            self._audit.too_early = self._audit.too_early or (
                f"in step {self._t + 1}, node {self.rank} waits for a message with tag {tag!r} that node {source} "
                f"sends only in step {sent + 1}, so no checkpoint can lie between; send it no later than that step"
            )
        return payload

    @property
    def reliable(self) -> Communicator:
        return self

    async def collect(self, source: int, tag: Tag) -> Payload:
        return await self.recv(source, tag)

    async def start_sum(self, value: Payload, members: Sequence[int], tag: Tag) -> Pending:
        self._audit.unwaited[self.rank, tag] = self._t
        return await super().start_sum(value, members, tag)

    async def finish_sum(self, tag: Tag) -> Payload:
        total = await super().finish_sum(tag)
        self._audit.in_flight.update(range(self._audit.unwaited.pop((self.rank, tag)) + 1, self._t + 1))
        return total

    async def recv_any(self, tag: Tag = 0) -> tuple[int, Payload]:
        self._audit.depends_on_timing = True
        return await super().recv_any(tag)

    def poll(self, tag: Tag = 0) -> tuple[int, Payload] | None:
        self._audit.depends_on_timing = True
        return super().poll(tag)


class Skip(Exception):
    """A check does not apply, or cannot be made here."""


class Contract:
    def __init__(self, request: RunRequest, folder: Path) -> None:
        """The runs are variations of the request, and go into `folder`."""
        self._request, self._folders = request, (folder / f"run-{number}" for number in itertools.count())
        self._scenario = load_scenario(request.scenario, request.overrides)
        self._algorithm = self._scenario.algorithm

    def checks(self) -> dict[str, Callable[[], str | None]]:
        return {
            "stays finite, on one node too": self._stays_finite,
            "repeats itself": self._repeats_itself,
            "leaves old states unchanged": self._leaves_old_states,
            "leaves no stray messages": self._leaves_no_messages,
            "is the same on another network": self._is_the_same_on_another_network,
            "is the same under MPI": self._is_the_same_under_mpi,
            "resumes exactly": self._resumes,
            "runs under its faults": self._runs_under_faults,
            "can be compressed": self._can_be_compressed,
        }

    def _stays_finite(self) -> str | None:
        for run in self._usual, self._run('topology={kind="ring", nodes=1}', "faults="):
            if (step := run.read_summary()["diverged_at_step"]) is not None:
                return f"it diverges at step {step}; {self._algorithm.divergence_mend}"
        return None

    def _repeats_itself(self) -> str | None:
        return _difference(self._usual, self._run(), "a second time", "draw all randomness from task.random")

    def _leaves_old_states(self) -> str | None:
        if step := self._audit.first_change:
            return f"step {step} changes the state that it was given; make new tensors, not `x -= ...` or `x.add_()`"
        return None

    def _leaves_no_messages(self) -> str | None:
        self._require_synchronous()
        if self._audit.depends_on_timing:
            return "it uses poll or recv_any; declare `asynchronous = True`"
        audit, patience = self._audit, self._scenario.steps or 0
        overdue = audit.steps - patience if patience else math.inf
        later = f"within {patience} steps" if patience else "by the end"
        mend = "; if it is due later, check with a larger --set steps" * bool(patience)
        for (source, target, tag), steps in audit.unread.items():
            if steps and steps[0] < overdue:
                sent = f"in step {steps[0] + 1}, node {source} sends node {target} a message with tag {tag!r}"
                return f"{sent} that is not received {later}, and such messages pile up{mend}"
        for (rank, tag), t in audit.unwaited.items():
            if t < overdue:
                return f"in step {t + 1}, node {rank} starts an all-reduce with tag {tag!r}, and never waits{mend}"
        return audit.too_early

    def _is_the_same_on_another_network(self) -> str | None:
        self._require_synchronous()
        mend = "keep all that a node remembers in its state, and not on the algorithm, the task or a global"
        return _difference(self._usual, self._run(*UNEVEN), "there", mend)

    def _is_the_same_under_mpi(self) -> str | None:
        launcher = shutil.which("mpirun", path=os.pathsep.join([str(Path(sys.executable).parent), *os.get_exec_path()]))
        if launcher is None:
            raise Skip("there is no mpirun; pip install mpich")
        real, nodes = RunFolder(next(self._folders)), str(self._scenario.topology.nodes)
        command = [launcher, "-n", nodes, sys.executable, "-P", "-m", "runners.real", str(self._usual.path / SCENARIO)]
        # Open MPI would refuse more ranks than cores. The ranks find the packages that this process finds.
        extra = {"PRTE_MCA_rmaps_default_mapping_policy": ":oversubscribe", "OMPI_MCA_rmaps_base_oversubscribe": "1"}
        extra["PYTHONPATH"] = os.pathsep.join(map(os.path.abspath, sys.path))
        with subprocess.Popen(
            [*command, "--device", "cpu", "--out", str(real.path), "--set", "checkpoint_every=0"],
            env=os.environ | extra,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.PIPE,
            text=True,
        ) as job:
            try:
                errors = job.communicate(timeout=MPI_PATIENCE_S)[1]
            except subprocess.TimeoutExpired:
                job.terminate()
                return f"it did not end within {MPI_PATIENCE_S} s"
        if job.returncode:
            return f"it fails there:\n{errors.rstrip()}"
        if self._algorithm.asynchronous:
            raise Skip("it runs there, but an asynchronous method's numbers depend on timing")
        return _difference(self._usual, real, "there", "nodes may share nothing but messages; avoid globals and hash()")

    def _resumes(self) -> str | None:
        if self._scenario.steps is None or self._scenario.steps < 2:
            raise Skip("it needs a fixed number of steps, 2 or more")
        if self._audit.unsavable:
            return self._audit.unsavable
        # A step of the second half, so that it is the only one besides the last; where most is in flight.
        steps = range(min(self._scenario.steps // 2 + 1, self._scenario.steps - 1), self._scenario.steps)
        settings = *UNEVEN, f"checkpoint_every={max(steps, key=self._audit.in_flight.__getitem__)}"
        whole = self._run(*settings)
        if len(newest_first(whole.path)) < 2:
            return f"no checkpoint was saved, as when the run has diverged, or when {OUT_OF_STEP}"
        stopped = RunFolder(Path(shutil.copytree(whole.path, next(self._folders))))
        for path in stopped.path / SUMMARY, *newest_first(stopped.path)[:1]:
            path.unlink()
        self._run(*settings, resuming=stopped)
        if self._algorithm.asynchronous:
            raise Skip("it goes on, but an asynchronous method gets only a warm restart")
        if whole.read_cells(METRICS) != stopped.read_cells(METRICS):
            return "its metrics differ after resuming; keep all that a node remembers in its state"
        return _difference(whole, stopped, "after resuming", "keep all that a node remembers in its state")

    def _runs_under_faults(self) -> str | None:
        if not self._algorithm.tolerates:
            raise Skip("it declares none in `tolerates`")
        for fault in sorted(self._algorithm.tolerates):
            try:
                run = self._run(f"faults={{{fault}=0.3}}")
            except InputError as error:
                raise Skip(str(error)) from None
            if run.read_summary()["status"] != "finished":
                return f"it diverges under {fault}"
        return None

    def _can_be_compressed(self) -> str | None:
        if not self._algorithm.compresses:
            raise Skip("it declares none in `compresses`")
        if self._algorithm.default_compression != "none":
            raise Skip(f"it declares default_compression = {self._algorithm.default_compression!r}")
        try:
            whole, halved = (self._run(f'compression={{kind="{kind}"}}').read_summary() for kind in ("none", "half"))
        except InputError as error:
            raise Skip(str(error)) from None
        if halved["bytes_sent"] >= whole["bytes_sent"]:
            return (
                f"[compression] does nothing, as it never calls {' or '.join(sorted(self._algorithm.compresses))}; "
                'declare `default_compression = None`, or `compresses = {"all_reduce"}` if it sums changes'
            )
        return None

    def _require_synchronous(self) -> None:
        if self._algorithm.asynchronous:
            raise Skip("it is asynchronous")

    @cached_property
    def _usual(self) -> RunFolder:
        return self._run()

    @cached_property
    def _audit(self) -> Audit:
        """Of a longer run, so that a message which is due later can be told from one that is never received."""
        longer = [f"steps={AUDITED_LENGTHS * self._scenario.steps}"] if self._scenario.steps else []
        return Audit(load_scenario(self._request.scenario, [*self._request.overrides, *longer]))

    def _run(self, *overrides: str, resuming: RunFolder | None = None) -> RunFolder:
        folder = resuming or RunFolder(next(self._folders))
        request = self._request._replace(overrides=[*self._request.overrides, *overrides], out=folder.path)
        # The method's own prints would bury the verdicts.
        with contextlib.redirect_stdout(io.StringIO()), contextlib.redirect_stderr(io.StringIO()):
            launch(request._replace(resume=resuming is not None), Simulator(CPU), Reporter())
        return folder


def _difference(first: RunFolder, second: RunFolder, where: str, mend: str) -> str | None:
    differing = [word for key, word in NUMBERS.items() if first.read_summary()[key] != second.read_summary()[key]]
    return f"it ends with other {' and '.join(differing)} {where}; {mend}" if differing else None
