"""A simulated run beside a real one: what is equal, what is not and why, and how good the prediction was."""

from __future__ import annotations

from pathlib import Path
from typing import Any, NamedTuple

from netsim.backends.timeline import COMPUTING
from netsim.errors import InputError
from runners.common.formatting import setting_label
from runners.storage.results import RunFolder

# Real runs ignore the simulated hardware, and these two keys change no number.
IGNORED_SETTINGS = "network", "compute", "eval_every", "checkpoint_every"
BACKEND_NAMES = {"sim": "simulated", "mpi": "real"}


class ComparedRun(NamedTuple):
    folder: RunFolder
    summary: dict[str, Any]
    settings: dict[str, Any]

    @classmethod
    def read(cls, path: Path) -> ComparedRun:
        if not path.is_dir():
            raise InputError(f"{path} is not a folder; name the result folder of a run")
        folder = RunFolder(path)
        summary = folder.read_summary()
        if summary["status"] != "finished":
            raise InputError(f"{path} holds no finished run: its status is {summary['status']!r}")
        return cls(folder, summary, folder.read_scenario())

    def seconds(self) -> dict[str, float]:
        """The run's time, split as the average node spent it. Waiting for a slower node counts as communication."""
        total = self.summary["time_s"]
        computing = total * (self.summary["time_shares"] or {}).get(COMPUTING, 0)
        return {"compute": computing, "communication": total - computing, "total": total}


class Comparison(NamedTuple):
    simulated: ComparedRun
    real: ComparedRun

    @classmethod
    def read(cls, simulated: Path, real: Path) -> Comparison:
        runs = ComparedRun.read(simulated), ComparedRun.read(real)
        first, second = (run.summary["backend"] for run in runs)
        if first == second:
            raise InputError(
                f"{simulated} and {real} both hold {BACKEND_NAMES[first]} runs; name a simulated run and then a real "
                "one. `gossiplab plot` compares any runs"
            )
        if first != "sim":
            raise InputError(f"the simulated run comes first; swap them: {real} {simulated}")
        return cls(*runs)

    def agrees_on(self, key: str) -> bool:
        return bool(self.simulated.summary[key] == self.real.summary[key])

    @property
    def error(self) -> float:
        """Of the predicted time, as a share of the measured one."""
        return self.simulated.seconds()["total"] / self.real.seconds()["total"] - 1

    def differing_settings(self) -> list[str]:
        simulated, real = self.simulated.settings, self.real.settings
        return [
            f"{key} is {setting_label(simulated.get(key, 'unset'))} in the simulated run "
            f"and {setting_label(real.get(key, 'unset'))} in the real one"
            for key in simulated | real
            if simulated.get(key) != real.get(key) and key.split(".")[0] not in IGNORED_SETTINGS
        ]

    def causes(self) -> list[str]:
        """Other than differing settings, what may have made the models or the bytes differ."""
        causes = []
        if not self.agrees_on("model_sha256"):
            if self.real.settings.get("native_all_reduce"):
                causes.append("the real run has native_all_reduce: MPI sums in its own order, so the last bits differ")
            if self.simulated.settings.get("batch_nodes"):
                causes.append("the simulated run has batch_nodes, which changes the last bits")
            if any(run.summary.get("device", "cpu") != "cpu" for run in self):
                causes.append("a run used a GPU, whose results need not be the same to the last bit")
            simulated, real = (run.summary.get("versions", {}) for run in self)
            causes += [
                f"the simulated run had {name} {version}, and the real one {real[name]}"
                for name, version in simulated.items()
                if real.get(name, version) != version
            ]
        if self.real.summary.get("asynchronous") and not all(map(self.agrees_on, ["model_sha256", "bytes_sent"])):
            causes.append("the method is asynchronous, so what it sends and receives depends on timing")
        return causes

    def mixed_clocks(self) -> list[str]:
        """Why the times are not one prediction and one measurement."""
        return [
            f"{run.folder.path} was {'simulated' if part['backend'] == 'sim' else 'run under MPI'} for some steps "
            f"before it was resumed at step {part['step']:,}, so its clock mixes both backends"
            for run in self
            for part in run.summary.get("resumed") or []
            if part["backend"] != run.summary["backend"]
        ]
