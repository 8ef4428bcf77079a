"""Starts a run, whoever asks for it and whichever backend runs it. Under MPI, every rank goes through this."""

from collections.abc import Mapping, Sequence
from contextlib import nullcontext
from pathlib import Path
from typing import NamedTuple

from runners.checkpoints.resuming import EarlierRun
from runners.scenario.files import Override
from runners.scenario.fingerprints import Fingerprints
from runners.scenario.loading import load_scenario
from runners.scenario.schema import Scenario
from runners.storage.destination import Destination
from runners.storage.saving import save_files
from runners.training.reporter import Reporter, RunResult
from runners.training.runtimes import Runtime


class RunRequest(NamedTuple):
    scenario: Path
    overrides: Sequence[Override | str] = ()
    out: Path | None = None
    overwrite: bool = False
    resume: bool = False
    dry_run: bool = False
    trace: bool = False
    inputs: Mapping[Path, bytes] = {}
    """Files that the overrides name, and that are yet to be written."""


def launch(request: RunRequest, runtime: Runtime, reporter: Reporter) -> RunResult:
    """Only the leading process reads and writes the run's folder, and reports. All get the result."""
    reporter = reporter if runtime.leads else Reporter()
    with Destination(request.out, request.scenario, runtime.name, request.overwrite, request.resume) as destination:
        result = _run(request, destination, runtime, reporter)
        with runtime.agreeing():
            reporter.ended(result)
    return RunResult(*runtime.broadcast(result))


def _run(request: RunRequest, destination: Destination, runtime: Runtime, reporter: Reporter) -> RunResult:
    def load(planned_steps: int | None) -> Scenario:
        scenario = load_scenario(request.scenario, request.overrides, runtime.nodes, planned_steps)
        if not request.dry_run:
            runtime.check(scenario, request.scenario)
        return scenario

    scenario, earlier, fingerprints, has_work = None, None, Fingerprints(), True
    with runtime.agreeing():
        if runtime.leads:
            to_resume = destination.check() if request.resume or not request.dry_run else None
            earlier = EarlierRun.read(to_resume) if to_resume else None
            reporter.remark(destination.notes, earlier.warnings if earlier else [])
            save_files(request.inputs)
            scenario = load(earlier.planned_steps if earlier else None)
            has_work = earlier is None or earlier.leaves_work_for(scenario, fingerprints)
    checkpoint = earlier.checkpoint if earlier else None
    has_work, planned_steps = runtime.broadcast((has_work, earlier.planned_steps if earlier else None))
    if not has_work:
        reporter.remark([f"{destination.path} is finished already" + "; more `steps` extend it" * bool(checkpoint)])
        return RunResult(destination.path)

    with runtime.agreeing():
        scenario = scenario or load(planned_steps)
        # Imported only now, so that bad input is answered at once.
        from runners.training.experiment import Experiment
        from runners.training.loop import train
        from runners.training.recorder import Recorder, spans_to_keep

        experiment = Experiment(scenario, runtime.device, runtime.ranks)
        setting = runtime.prepare(experiment)
    with runtime.agreeing():
        if runtime.leads:
            resuming = earlier.describe(scenario.algorithm.asynchronous) if earlier else {}
            reporter.plan(experiment.describe() | setting | resuming)
            reporter.remark(experiment.notes, experiment.warnings)
            reporter.remark(runtime.summary.get("network_notes", []))
    if request.dry_run:
        return RunResult()

    recorder = None
    with runtime.agreeing():
        if runtime.leads:
            recorder = Recorder(experiment, runtime, destination.claim(), fingerprints, checkpoint, reporter)
    advising = nullcontext if recorder is None else recorder.advising
    with runtime.aborting(), advising():
        backend = runtime.start(experiment, spans_to_keep(request.trace, scenario.topology.nodes))
        train(experiment, backend, recorder, runtime.scatter(checkpoint))
    with runtime.agreeing(), advising():
        return RunResult() if recorder is None else recorder.finish(backend.account())
