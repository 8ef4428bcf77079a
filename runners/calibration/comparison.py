"""A simulated run beside a real one: what is equal, what is not and why, and how good the prediction was."""

from __future__ import annotations

import statistics
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

from netsim.backends.timeline import COMPUTING
from netsim.errors import InputError
from netsim.units import SIZE
from runners.common.formatting import format_bytes, setting_label
from runners.scenario.fingerprints import differences, flat_settings
from runners.storage.results import RunFolder

# Real runs ignore the simulated hardware, and these two keys change no number.
IGNORED_SETTINGS = {"network", "compute", "compression.speed", "eval_every", "checkpoint_every"}
BACKEND_NAMES = {"sim": "simulated", "mpi": "real"}
# What a profile was measured on, and a real run's summary says too.
CONDITIONS = {"ranks": "nodes", "hosts": "hosts", "mpi_library": "mpi_library", "device": "device"}
PARTS = COMPUTE, OUTGOING, INCOMING = "compute", "messages from it", "messages to it"
# A smaller error is not worth tracing.
NOTABLE_ERROR = 0.05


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

    def by_rank(self) -> list[dict[str, tuple[float, float]]]:
        """Predicted and measured seconds: of each rank's compute, and of one message from it and to it on its way.

        Messages count only between the pairs that both runs have timed.
        """
        sides = [run.summary.get("by_node", []) for run in self]
        if len(sides[0]) != len(sides[1]):
            return []
        nodes = list(zip(*sides, strict=True))
        transits = {
            (source, int(target)): (seconds, real["transit_s"][target])
            for source, (simulated, real) in enumerate(nodes)
            for target, seconds in simulated["transit_s"].items()
            if target in real["transit_s"]
        }
        rows = [{COMPUTE: (simulated["computing_s"], real["computing_s"])} for simulated, real in nodes]
        for rank, row in enumerate(rows):
            for end, part in enumerate([OUTGOING, INCOMING]):
                if own := [times for pair, times in transits.items() if pair[end] == rank]:
                    predicted, measured = map(statistics.fmean, zip(*own, strict=True))
                    row[part] = predicted, measured
        return rows

    def origin(self) -> str | None:
        """The rank and the part that miss by most, in the direction of the whole error."""
        if abs(self.error) < NOTABLE_ERROR or not (rows := self.by_rank()):
            return None

        def worst(parts: list[str]) -> tuple[float, int, str]:
            misses = [
                ((row[part][0] - row[part][1]) * (1 if self.error > 0 else -1), rank, part)
                for rank, row in enumerate(rows)
                for part in parts
                if part in row
            ]
            return max(misses, default=(0, 0, ""))

        miss, rank, part = worst([COMPUTE])
        # The others wait for a slow rank, which the split of the whole time counts as communication.
        if miss < abs(self.error) * self.real.seconds()["total"] / 2:
            miss, rank, part = worst([OUTGOING, INCOMING])
        if miss <= 0:
            return None
        what = f"rank {rank}'s compute" if part == COMPUTE else f"the {part.removesuffix(' it')} rank {rank}"
        return f"the error arose most in {what}, which took {'less' if self.error > 0 else 'more'} time than predicted"

    def outside_calibration(self) -> list[str]:
        """How the runs differ from what the simulated one's profile measured."""
        if not (calibration := self.simulated.summary.get("calibration")):
            return []
        then, now = calibration["measured_on"], self.real.summary
        reasons = [
            f"the profile was measured with {key} = {then[key]}, and the real run had {now[own]}"
            for key, own in CONDITIONS.items()
            if key in then and own in now and then[key] != str(now[own])
        ]
        size = now["bytes_sent"] / max(now["messages_sent"], 1)
        with suppress(KeyError, ValueError):
            if size > SIZE.parse(then["largest_message"]):
                reasons.append(
                    f"its messages have {format_bytes(size)}, and the largest probed had {then['largest_message']}"
                )
        if overridden := calibration["overridden"]:
            reasons.append(f"the simulated run overrode the profile's {', '.join(overridden)}")
        return [*reasons, *calibration["warnings"]]

    def differing_settings(self) -> list[str]:
        simulated, real = self.simulated.settings, self.real.settings
        written = {
            key: f"{key} is {setting_label(simulated.get(key, 'unset'))} in the simulated run "
            f"and {setting_label(real.get(key, 'unset'))} in the real one"
            for key in simulated | real
            if simulated.get(key) != real.get(key)
        }
        first, second = (run.folder.read_fingerprint() or {} for run in self)
        changed, doubts = differences(first, second)
        # A key that only one has may have come with a later release.
        later = flat_settings(first).keys() ^ flat_settings(second).keys()
        read = {key: f"the runs read another {key}" for key in changed if key not in later}
        return [
            text for key, text in (read | written).items() if IGNORED_SETTINGS.isdisjoint([key, key.split(".")[0]])
        ] + doubts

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
