"""The manual's pages and code blocks, and a reader who types in their commands.

Run under MPI with two ranks, this tries every page in one job, since starting Python costs more than most commands do.
"""

import argparse
import contextlib
import importlib
import json
import os
import re
import shlex
import sys
import traceback
from pathlib import Path
from unittest.mock import patch

import numpy as np
from matplotlib.figure import Figure

from netsim.backends.mpi.launch import join
from netsim.errors import InputError
from runners import calibrate
from runners.cli.runs import add_run_options
from runners.scenario.files import find_scenario
from runners.scenario.loading import load_scenario
from runners.storage.toml_files import read_toml
from runners.sweeps.workers import Workers
from tests.support import ROOT, sets

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]
# Commands that match are not run. Any other must be `cd`, or one of ours.
LEFT_OUT = {
    "they install, or run the tests": r"^(make|pip|pytest|git|source|export|\.ci/run)\b|-m (pip|venv)\b",
    "they take minutes, or write to the checkout": r"\b(benchmarks|figures|docs)/\w+\.py",
    "they run a page's script, which tests/gossiplab/test_tutorial.py tries": r"^python \w+\.py$",
    "they need a cluster": r"^(module|sbatch|srun)\b",
}
OUR_COMMAND = re.compile(r"(mpirun (?:-n (\d+) )?)?(?:gossiplab |python -m runners\.)(\w+)(.*)")
TABLE = "amount,age,fraud\n" + "".join(f"{row * 7 % 100},{row % 9},{int(row * 7 % 100 > 80)}\n" for row in range(200))
SPARSE_ROWS = "".join(f"{row % 8} {row % 8 + 1}:1 {row % 5 + 10}:2\n" for row in range(40))
# The reader's own files, by how the pages call them.
STAND_INS = {r"[\w-]+\.csv|FILE|DATA": TABLE, r"[\w-]+\.txt": SPARSE_ROWS, r"mine\.toml": "steps = 3"}


def blocks(page, language):
    return re.findall(rf"^```(?:{language})\n(.*?)^```", page.read_text(encoding="utf-8"), re.DOTALL | re.MULTILINE)


def commands(page):
    # A script is saved, not typed in.
    typed = [block for block in blocks(page, "sh|bash") if not block.startswith("#!")]
    lines = "".join(typed).replace("\\\n", " ").splitlines()
    return [shlex.join(words) for line in lines if (words := shlex.split(line, comments=True))]


def commands_to_run(page):
    return [line for line in commands(page) if not any(re.search(pattern, line) for pattern in LEFT_OUT.values())]


def save_listings(page):
    """A block that starts with a file's name in a comment is that file."""
    for code in blocks(page, "python|toml|csv"):
        if name := re.match(r"# (\S+\.(?:py|toml|csv))\b", code):
            Path(name[1]).write_text(code, encoding="utf-8")


def small_data(document):
    """Overrides for a scenario whose data are large, or have to be downloaded."""
    name = document.get("data", {}).get("name", "digits")
    if name == "digits":
        return []
    if name == "synthetic":
        return ["data.rows=200", "data.labels=40"]
    pixels = np.random.default_rng(0).integers(256, size=(48, 8, 8, 3), dtype=np.uint8)
    np.savez("images.npz", x=pixels, y=np.arange(48) % 2)
    untrained = ["model.start_from=", "data.image_size="] * ("start_from" in document.get("model", {}))
    return ["data.name=", "data.keep_positives=1.0", f"data.path={Path('images.npz').resolve()}", *untrained]


def _lay_out_stand_ins(words):
    for before, word in zip(["", *words], words, strict=False):
        for pattern, contents in STAND_INS.items():
            for name in re.findall(rf"(?<![\w/-])(?:{pattern})\b", word):
                if before != "-o" and not Path(name).exists():
                    Path(name).write_text(contents)
    if "RUN_FOLDER" in words:
        Path("DATA").write_text(TABLE)
        _call("sim", ["default", *sets("data.path=DATA", "steps=3"), "--out", "RUN_FOLDER", "--overwrite"])


def _shortened(command, words, ranks, on_two_nodes):
    if command not in ("sim", "real", "sweep", "calibrate"):
        return words
    parser = argparse.ArgumentParser()
    parser.add_argument("scenario", nargs="?", default="default")
    parser.add_argument("-o", "--output", "--jobs", "--stall-after")
    add_run_options(parser)
    args = parser.parse_known_args(words)[0]
    path, typed = find_scenario(args.scenario), " ".join(args.overrides)
    if ranks and command == "real":
        nodes = load_scenario(path, args.overrides, int(ranks)).topology.nodes
        if nodes != int(ranks):
            raise InputError(f"the scenario has {nodes} nodes")
    # A command that sets the steps may mean to extend the run before it.
    overrides = ["steps=5" if re.search(r"\bsteps=", typed) else "steps=3"]
    if not re.search(r"\bdata(\.path)?=", typed) and (data := small_data(read_toml(path))):
        overrides += data + ['model={name="linear"}'] * (command == "sweep")
    if command == "sweep":
        overrides.append("sweep.seed=[0]")
        tuned = read_toml(path).get("tune", {}).items()
        overrides += [f"tune.{key}={values[:1]}" for key, values in tuned if isinstance(values, list)]
        # Tuning can choose no run that ends before its first message.
        if tuned and (periods := re.findall(r"\bperiod = (\d+)", path.read_text())):
            overrides.append(f"steps={max(map(int, periods))}")
    elif on_two_nodes:
        overrides.append("topology.nodes=2")
    return [*words, *sets(*overrides)]


def _call(command, words):
    return importlib.import_module(f"runners.{command}").main(words)


def _type_in(line, world, compares):
    """Returns the exit status. The other rank joins only the commands that start with mpirun."""
    if line.startswith("cd "):
        os.chdir(shlex.split(line)[1])
        return 0
    match = OUR_COMMAND.fullmatch(line)
    assert match, "is it one for LEFT_OUT in tests/manual.py?"
    mpirun, ranks, command, words = match[1], match[2], match[3], shlex.split(match[4])
    with world.agreeing_on_input():
        if world.rank == 0:
            _lay_out_stand_ins(words)
            words = _shortened(command, words, ranks, on_two_nodes=mpirun or compares)
    words = world.comm.bcast(words)
    # MPI has started, so the doctor would wait for the other rank in any case.
    if mpirun or command == "doctor":
        return _call(command, words)
    with patch.dict(os.environ, PMI_SIZE="1"):
        return _call(command, words) if world.rank == 0 else 0


def _follow(page, world, log):
    """For each command, what it printed if it failed."""
    failures, lines = {}, commands_to_run(page)
    for line in lines:
        # To a file, which outlasts a command that aborts the job.
        with log.open("w") as output, contextlib.redirect_stdout(output), contextlib.redirect_stderr(output):
            print(f"{page.name}: {line}", flush=True)
            try:
                status = _type_in(line, world, compares=any("compare " in line for line in lines))
            except SystemExit as exit:
                status = exit.code
            except Exception:
                status = 1
                traceback.print_exc()
        failures[line] = f"{log.read_text()}status {status}" if status else None
        # A barrier at which the idle rank sleeps.
        with world.agreeing_on_input():
            pass
    return failures


def _work_in_this_process(workers):
    while workers.queue:
        job = workers.queue.popleft()
        yield job.key, job.function(*job.arguments, worker=0)


def _save_blank(figure, file, **options):
    if isinstance(file, str | Path):
        Path(file).touch()


def main(folder, names):
    world, outcomes = join(), {}
    # Measuring, starting workers and rendering would take most of the time, and have tests of their own.
    calibrate.NETWORK_S = calibrate.COMPUTE_S = 0.2
    Workers.results = _work_in_this_process
    Figure.savefig = _save_blank
    for page in (page for page in PAGES if page.name in names):
        (folder / page.stem).mkdir(exist_ok=True)
        os.chdir(folder / page.stem)
        if world.rank == 0:
            save_listings(page)
        outcomes[page.name] = _follow(page, world, folder / f"rank-{world.rank}.log")
    if world.rank == 0:
        (folder / "outcomes.json").write_text(json.dumps(outcomes))


if __name__ == "__main__":
    main(Path(sys.argv[1]), sys.argv[2:])
