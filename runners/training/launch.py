"""Starts a run, whoever asks for it and whichever backend runs it. Under MPI, every rank goes through this."""

from collections.abc import Mapping, Sequence
from contextlib import nullcontext
from pathlib import Path
from typing import Any, NamedTuple

from netsim.errors import InputError, first_few
from runners.checkpoints.resuming import EarlierRun
from runners.common.file_log import guarding_inputs
from runners.common.user_code import is_object, is_reference, short_name
from runners.scenario.files import Override
from runners.scenario.fingerprints import OPENED, Fingerprints, differences, flat_settings
from runners.scenario.loading import load_scenario
from runners.scenario.schema import Scenario
from runners.storage.destination import RESULTS, Destination
from runners.storage.records import READ
from runners.storage.saving import save_files
from runners.tasks.devices import explaining_full_gpu
from runners.training.reporter import Reporter, RunResult
from runners.training.runtimes import Runtime, Simulator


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
    destination = Destination(request.out, request.scenario, runtime.name, request.overwrite, request.resume)
    with destination, guarding_inputs() as log, explaining_full_gpu():
        result = _run(request, destination, Fingerprints(log, opens_all_sites=runtime.ranks is None), runtime, reporter)
        with runtime.agreeing():
            reporter.ended(result)
    return RunResult(*runtime.broadcast(result))


def _run(
    request: RunRequest, destination: Destination, fingerprints: Fingerprints, runtime: Runtime, reporter: Reporter
) -> RunResult:
    def load(path: Path, planned_steps: int | None) -> Scenario:
        scenario = load_scenario(path, request.overrides, runtime.nodes, planned_steps)
        if not request.dry_run:
            runtime.check(scenario, path)
        fingerprints.meet(scenario)
        return scenario

    scenario, earlier, source, has_work = None, None, request.scenario, True
    with runtime.agreeing():
        if runtime.leads:
            to_resume = destination.check() if request.resume or not request.dry_run else None
            earlier = EarlierRun.read(to_resume) if to_resume else None
            reporter.remark(destination.notes, earlier.warnings if earlier else [])
            save_files(request.inputs)
            source = earlier.latest_scenario(source) if earlier else source
            scenario = load(source, earlier.planned_steps if earlier else None)
            has_work = earlier is None or earlier.leaves_work_for(scenario, fingerprints)
    checkpoint = earlier.checkpoint if earlier else None
    extension = source if source != request.scenario else None
    has_work, extension, planned_steps = runtime.broadcast((has_work, extension, earlier and earlier.planned_steps))
    with runtime.agreeing():
        save_files({} if runtime.leads else request.inputs)
        scenario = scenario or load(extension or source, planned_steps)
        outline = _outline(request, scenario), bool(request.resume and destination.has_checkpoint())
    outlines = runtime.gather(outline)

    with runtime.agreeing():
        if runtime.leads:
            _compare_outlines(outlines, destination)
    with runtime.agreeing():
        # Imported only now, so that bad input is answered at once.
        from runners.training.experiment import Experiment
        from runners.training.loop import train
        from runners.training.node_results import files_of_nodes, save_node_models
        from runners.training.recorder import Recorder, spans_to_keep

        resumes = planned_steps is not None
        experiment = Experiment(scenario, runtime.device, runtime.ranks, runtime.once_a_host, resumes, runtime.others)
        setting = runtime.prepare(experiment)
        fingerprints.exchange_sites(scenario, experiment.task.own_sites, runtime.others.exchange)
        fingerprint = fingerprints.of(scenario)
        fingerprints.log.check_unchanged()
    of_ranks = runtime.gather((fingerprint, bool(fingerprints.log.data)))
    with runtime.agreeing():
        if runtime.leads:
            doubts = _compare_ranks(of_ranks) + (
                earlier.check_reads(scenario, fingerprints, has_work) if earlier else []
            )
            experiment.warnings += doubts
            experiment.notes += fingerprints.notes(scenario)
    if not has_work:
        if runtime.leads:
            more = "more `steps`" + " and a later [stop]" * scenario.stop.is_set
            finished = f"{destination.path} is finished already" + f"; {more} extend it" * bool(checkpoint)
            reporter.remark([finished], doubts)
        return RunResult(destination.path)
    with runtime.agreeing():
        stacks = False
        if scenario.batch_nodes and isinstance(runtime, Simulator):
            from runners.training.stacked_loop import plan_batching, train_stacked

            stacks, setting["batched"] = plan_batching(experiment)
        if runtime.leads:
            resuming = earlier.describe(scenario.algorithm.asynchronous) if earlier else {}
            if request.resume and not earlier:
                resuming = {"starting": f"from the beginning, as {destination.path or RESULTS} holds no such run"}
            reporter.plan(experiment.describe() | setting | resuming)
            reporter.remark(experiment.notes, experiment.warnings)
            reporter.remark(runtime.summary.get("network_notes", []))
    if request.dry_run:
        return RunResult()

    recorder = None
    with runtime.agreeing():
        if runtime.leads:
            of_nodes = files_of_nodes(scenario.topology.nodes) if scenario.evaluate_nodes else []
            folder = destination.claim(not request.overrides, of_nodes)
            recorder = Recorder(experiment, runtime, folder, fingerprints, checkpoint, reporter)
    advising = nullcontext if recorder is None else recorder.advising
    with runtime.aborting(), advising():
        start, most_spans = runtime.scatter(checkpoint), spans_to_keep(request.trace, scenario.topology.nodes)
        if stacks and recorder is not None and isinstance(runtime, Simulator):
            account = train_stacked(experiment, runtime, recorder, start, most_spans)
        else:
            train(experiment, backend := runtime.start(experiment, most_spans), recorder, start)
            account = backend.account()
    with runtime.agreeing(), advising():
        handout = None if recorder is None else recorder.write_results(account)
    if handout := runtime.broadcast(handout):
        with runtime.agreeing(), advising():
            save_node_models(experiment, handout)
    with runtime.agreeing(), advising():
        return RunResult() if recorder is None else recorder.finish()


def _outline(request: RunRequest, scenario: Scenario) -> dict[str, object]:
    """What decides where the ranks wait for each other before they compare their records."""
    names = {"task": scenario.task, "algorithm.name": scenario.algorithm.name}
    return {"--dry-run": request.dry_run} | {key: short_name(name) for key, name in names.items()}


def _compare_outlines(ranks: list[tuple[dict[str, object], bool]], destination: Destination) -> None:
    """Each rank gives its outline, and whether it sees a checkpoint to resume."""
    first, first_has_checkpoint = ranks[0]
    for rank, (outline, has_checkpoint) in enumerate(ranks):
        if changed := [key for key in first if outline[key] != first[key]]:
            raise InputError(f"on rank {rank}: {first_few(changed)} differs from rank 0's. Give every rank the same")
        if has_checkpoint and not first_has_checkpoint:
            raise InputError(
                f"rank {rank} sees a checkpoint in {destination.path or 'results'}, but rank 0 does not, and would "
                "start from the beginning. Put that rank's host first, or copy the run's folder to rank 0's host"
            )


def _compare_ranks(ranks: list[tuple[dict[str, Any], bool]]) -> list[str]:
    """Refuses ranks that would not be parts of one run. Each gives its record, and whether it has read data.

    Returns warnings.
    """
    first, doubts = ranks[0][0], dict[str, list[int]]()
    settings = flat_settings(first)
    own_data = [key for key in settings if key.split(".")[0] in ("data", "task") and is_reference(settings[key])]
    for rank, (fingerprint, has_read) in enumerate(ranks[1:], 1):
        if not has_read:  # it shares the rows that another rank of its host has read
            fingerprint[READ]["companions"] = first[READ]["companions"]
        changed, found = differences(first, fingerprint)
        # A data set or a loss may well hold something of its own rank, such as a log's name, or load its own part.
        objects = [key for key in changed if key in own_data and is_object(settings[key])]
        objects += [name for name in changed if own_data and name.endswith(OPENED)]
        if refused := [key for key in changed if key not in objects]:
            raise InputError(
                f"on rank {rank}: {first_few(refused)} differs from rank 0's. Give every rank the same files and "
                "settings, and seed what is drawn at random, as with torch.manual_seed(0) before a module is built"
            )
        for doubt in [*(f"{key} differs" for key in objects), *found]:
            doubts.setdefault(doubt, []).append(rank)
    return [f"rank {first_few(some)} may not do the run that rank 0 does: {doubt}" for doubt, some in doubts.items()]
