"""The commands as functions, and a finished run. They print what the commands print, and raise their InputError."""

from __future__ import annotations

import os
import signal
import tempfile
import threading
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, TypeAlias, get_args

import numpy as np

from gossiplab._objects import Translator
from gossiplab._references import as_handed_in
from netsim.backends.mpi.launch import join
from netsim.errors import InputError
from netsim.heap import return_freed_memory
from runners.cli import console
from runners.cli.runs import status_of
from runners.cli.watching import reporter_for
from runners.common.file_log import guarding_inputs
from runners.common.formatting import setting_label
from runners.compare import Verdict, compare_runs
from runners.scenario.files import BUNDLED, Override, find_scenario
from runners.scenario.stopping import Budget
from runners.storage.destination import RESULTS
from runners.storage.results import METRICS, SCENARIO, SUMMARY, RunFolder, read_weights
from runners.storage.saving import FORMULA, save_files
from runners.storage.toml_files import flatten, read_toml
from runners.tasks.devices import DeviceKind, DeviceRequest, keeping_torch_settings
from runners.tasks.registry import task_of
from runners.training.launch import RunRequest, launch
from runners.training.runtimes import MpiJob, Simulator

if TYPE_CHECKING:
    import pandas as pd

    from runners.common.annotations import Figure
    from runners.studies.selection import Query

PathLike: TypeAlias = "str | os.PathLike[str]"
# Predicting needs none of these, and they may be large.
DATA_KEYS = "data.path", "data.test_path"
_TURN = threading.RLock()


@contextmanager
def _in_turn() -> Iterator[None]:
    """Torch's generator and settings, and matplotlib's style, belong to the whole process."""
    with _TURN, keeping_torch_settings():
        try:
            yield
        finally:
            return_freed_memory()


@_in_turn()
def run(
    scenario: PathLike = BUNDLED / "default.toml",
    /,
    *,
    backend: Literal["sim", "mpi"] = "sim",
    out: PathLike | None = None,
    overwrite: bool = False,
    resume: bool = False,
    trace: bool = False,
    tensorboard: bool = False,
    on_evaluation: Callable[[dict[str, Any]], object] | None = None,
    device: DeviceKind = "auto",
    **settings: Any,
) -> Run:
    """Run a scenario, from a file or by its bundled name, with its keys and tables overridden by `settings`.

    `model=`, `data=` and `loss=` train any torch module on any map-style Dataset.

    `on_evaluation` is called with each row of metrics.csv, as a dict. If it returns True, the run ends there.

    With backend="mpi", start the script under mpirun; every rank gets the result. A run that diverges is returned
    too, and says so in its summary.
    """
    _check_choice("backend", backend, ("sim", "mpi"))
    _check_choice("device", device, get_args(DeviceKind))
    if not (on_evaluation is None or callable(on_evaluation)):
        raise InputError(f"on_evaluation: expected a function of one dict, got {on_evaluation!r}")
    reporter = reporter_for(tensorboard)(on_evaluation)
    path, folder = find_scenario(os.fspath(scenario)), None if out is None else Path(out)
    translator = Translator((folder or RESULTS) / "inputs", resume)
    overrides = translator.overrides(settings)
    request = RunRequest(path, overrides, folder, overwrite, resume, trace=trace, inputs=translator.files)
    with _code_of(path, [".".join(override.key) for override in overrides]):
        runtime = Simulator(DeviceRequest(device)) if backend == "sim" else MpiJob(join(), device)
        result = launch(request, runtime, reporter)
    if result.signal:
        raise KeyboardInterrupt if result.signal == signal.SIGINT else SystemExit(status_of(result))
    assert result.folder is not None
    if result.failure and result.summary is None:
        raise FloatingPointError(f"the run in {result.folder} has no new result: {result.failure}")
    # A site on a machine of its own has only its node's folder.
    own = [path for rank in runtime.ranks or () if (path := RunFolder(result.folder).of_node(rank).path).exists()]
    return Run(own[0] if own and not (result.folder / SUMMARY).exists() else result.folder)


@_in_turn()
def sweep(
    scenario: PathLike = "default",
    /,
    *,
    over: Mapping[str, Iterable[Any]] | None = None,
    tune: Mapping[str, Any] | None = None,
    out: PathLike | None = None,
    jobs: int | None = None,
    resume: bool = False,
    tensorboard: bool = False,
    device: DeviceKind = "auto",
    **settings: Any,
) -> pd.DataFrame:
    """Simulate every combination of the lists in `over`, which holds the keys of a [sweep] table.

    `tune` holds those of a [tune] table. Returns sweep.csv, so `table[table.chosen]` has the chosen runs. Its `folder`
    column holds the paths of the runs, and `attrs["folder"]` that of the sweep.
    """
    import pandas as pd

    from runners.studies.outcomes import TABLE, Index
    from runners.studies.tables import as_values
    from runners.sweep import run_sweep

    _check_choice("device", device, get_args(DeviceKind))
    folder = None if out is None else Path(out)
    translator = Translator((folder or RESULTS) / "inputs", resume)
    overrides = translator.overrides(settings)
    for argument, name, lists in ("over", "sweep", over), ("tune", "tune", tune):
        for key, values in _dict(argument, lists).items():
            overrides.append(
                Override((name, key), [translator.translate(key, v) for v in values] if _is_list(values) else values)
            )
    save_files(translator.files)
    _, folder = run_sweep(
        find_scenario(os.fspath(scenario)), overrides, folder, jobs, resume, device, tensorboard=tensorboard
    )
    assert folder is not None
    # Text loses the apostrophe that guards it in a spreadsheet.
    table = pd.read_csv(folder / TABLE, keep_default_na=False, na_values=[""])
    table = table.replace(f"^'(?={FORMULA.pattern})", "", regex=True)
    index = Index.read(folder)
    for key in index.axes:
        table[key] = as_values([each.labels[key] for each in index.runs])
    table["folder"] = [str(folder / name) for name in table["folder"]]
    table.attrs["folder"] = str(folder)
    return table


@_in_turn()
@guarding_inputs()
def plot(
    *folders: PathLike,
    output: PathLike | None = None,
    x: str | None = None,
    y: str | Iterable[str] | None = None,
    by: str | Iterable[str] = (),
    where: Mapping[str, Any] | None = None,
    all_candidates: bool = False,
    budget: Mapping[str, str] | None = None,
    **appearance: Any,
) -> list[Path]:
    """Draw runs or one sweep, as `gossiplab plot` does. `where` has a value or a list for a key. Returns the files.

    The `appearance` is set by `labels`, `order`, `colors`, `title`, `xlabel`, `ylabel`, `xlim`, `ylim`, `xscale`,
    `yscale`, `smooth` and `size`.
    """
    from runners.plot import plot_folders

    query = _query("plot", folders, x, y, by, where, all_candidates, appearance, budget)
    return list(plot_folders(query, None if output is None else Path(output)))


@_in_turn()
def figure(
    *folders: PathLike,
    x: str | None = None,
    y: str | None = None,
    by: str | Iterable[str] = (),
    where: Mapping[str, Any] | None = None,
    all_candidates: bool = False,
    budget: Mapping[str, str] | None = None,
    **appearance: Any,
) -> Figure:
    """The one figure that `plot` would save for these arguments, to change and save as you like."""
    from runners.plotting.choosing import chosen_chart
    from runners.studies.selection import select

    study, x, ys, keys = select(_query("figure", folders, x, y, by, where, all_candidates, appearance, budget))
    console.show_remarks(warnings=study.warnings)
    return chosen_chart(study, x, ys, keys).draw()


def curves(*folders: PathLike, where: Mapping[str, Any] | None = None, all_candidates: bool = False) -> pd.DataFrame:
    """A row for each evaluation of each run: the keys that vary, `status`, `folder` and the columns of metrics.csv."""
    from runners.studies.selection import select
    from runners.studies.tables import curves_table

    selection = select(_query("curves", folders, None, None, (), where, all_candidates, {}))
    console.show_remarks(warnings=selection.study.warnings)
    return curves_table(selection.study)


def _query(
    function: str,
    folders: tuple[PathLike, ...],
    x: str | None,
    y: str | Iterable[str] | None,
    by: str | Iterable[str],
    where: Mapping[str, Any] | None,
    all_candidates: bool,
    appearance: Mapping[str, Any],
    budget: Mapping[str, str] | None = None,
) -> Query:
    from runners.studies.appearance import Appearance
    from runners.studies.selection import Query

    if not folders:
        raise InputError("name the runs, or the sweep's folder, to plot")
    if not all(isinstance(folder, str | os.PathLike) for folder in folders):
        raise InputError(
            f'{function} takes folders and runs, each as an argument; for a sweep, pass table.attrs["folder"]'
        )
    conditions = [
        f"{key}={setting_label(value)}"
        for key, values in _dict("where", where).items()
        for value in (values if _is_list(values) else [values])
    ]
    xs, ys, keys = ([names] if isinstance(names, str) else list(names) for names in (x or (), y or (), by or ()))
    return Query(
        list(map(Path, folders)),
        xs,
        ys,
        keys,
        conditions,
        all_candidates,
        Appearance.checked(function, appearance),
        Budget.checked("budget", _dict("budget", budget)),
    )


@_in_turn()
def compare(simulated: PathLike, real: PathLike, /, *, output: PathLike | None = None) -> Verdict:
    """Check a simulated run against a real one, as `gossiplab compare` does."""
    return compare_runs(Path(simulated), Path(real), None if output is None else Path(output))


@contextmanager
def _code_of(scenario: Path, replaced: Collection[str] = ()) -> Iterator[None]:
    """That of an earlier run of this process, as it was then, but for the tables and keys that are `replaced`."""
    settings = flatten(read_toml(scenario)) if scenario.name == SCENARIO else {}
    kept = (value for key, value in settings.items() if key not in replaced and key.split(".")[0] not in replaced)
    with as_handed_in(kept) as warnings:
        console.show_remarks(warnings=warnings)
        yield


def _dict(name: str, given: Mapping[str, Any] | None) -> Mapping[str, Any]:
    if given and not hasattr(given, "items"):
        raise InputError(f"{name}: expected a dict of keys and their values, got {given!r}")
    return given or {}


def _is_list(values: object) -> bool:
    return isinstance(values, Iterable) and not isinstance(values, str | Mapping)


def _check_choice(name: str, value: object, choices: tuple[str, ...]) -> None:
    if value not in choices:
        raise InputError(f"{name}: {value!r} is unknown; choose from {', '.join(choices)}")


class Run:
    """The results in a run's folder. It can be passed wherever a path can."""

    def __init__(self, path: str | os.PathLike[str]) -> None:
        self.path = Path(path)
        self.summary: dict[str, Any] = RunFolder(self.path).read_summary()
        """summary.json"""

    def __fspath__(self) -> str:
        return str(self.path)

    def __repr__(self) -> str:
        return f"Run({str(self.path)!r})"

    @property
    def metrics(self) -> pd.DataFrame:
        """metrics.csv, with NaN where a metric is undefined."""
        import pandas as pd

        return pd.DataFrame(RunFolder(self.path).read_table(METRICS)).astype({"step": int, "bytes_sent": int})

    @property
    def weights(self) -> dict[str, np.ndarray]:
        """The final model. For a torch module, its state_dict."""
        return read_weights(self.path)

    @_in_turn()
    def predict(self, data: Any, *, top: int | None = None, device: DeviceKind = "auto") -> pd.DataFrame:
        """The table that `gossiplab predict` writes, for a file, an array, a DataFrame or a Dataset."""
        import pandas as pd

        from runners.predict import predict

        _check_choice("device", device, get_args(DeviceKind))
        with tempfile.TemporaryDirectory() as folder, _code_of(self.path / SCENARIO, DATA_KEYS):
            translator = Translator(Path(folder))
            task = task_of(RunFolder(self.path), self.summary)
            if isinstance(data, str | os.PathLike):
                data = Path(data)
            elif not task.predicts_objects:
                data = translator.rows_file(data, task.many_labels_a_row)
            save_files(translator.files)
            try:
                prediction = predict(RunFolder(self.path), data, top, DeviceRequest(device))
                header, *rows = prediction.rows
            except InputError as error:
                raise type(error)(translator.without_files(str(error))) from None
        console.show_remarks(list(map(translator.without_files, prediction.notes)))
        return pd.DataFrame(rows, columns=header)

    @_in_turn()
    def export(self, output: PathLike) -> dict[str, Any]:
        """Write the file that `gossiplab export` writes. Returns what that says of its input and output."""
        from runners.export import export_run

        with _code_of(self.path / SCENARIO, DATA_KEYS):
            return export_run(RunFolder(self.path), Path(output))
