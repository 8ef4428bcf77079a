"""Try the launcher, each rank's device, the messages between them and the result folder; alone or under mpirun."""

from runners.cli.interrupts import hold_until_joined

if __name__ == "__main__":
    hold_until_joined()

import argparse
import sys
import time
from pathlib import Path

from netsim.backends.mpi.launch import MATCHING_MEND, launched_as
from netsim.errors import InputError
from runners.cli.command import FAILURE, FIRST_WORD_S, SUCCESS, add_device_option, new_parser, run_on_ranks
from runners.common.annotations import World
from runners.diagnosis.checks import SEND_MEND, Finding, check_devices, check_folder, check_launcher, check_ring
from runners.diagnosis.watchdog import Watchdog
from runners.storage.destination import RESULTS

# For each check: the seconds that it may take, and the mend if it hangs or crashes.
CHECKS = {
    "launcher": (60.0, f"Every rank must start, and the hosts must reach each other. {MATCHING_MEND}"),
    "devices": (180.0, "See whether `import torch` and `nvidia-smi` work on every host, or use --device cpu"),
    "ring": (60.0, SEND_MEND),
    "folder": (60.0, "A file system does not answer; choose another --out"),
}


def main(argv: list[str] | None = None) -> int:
    parser = new_parser("doctor", __doc__)
    parser.add_argument("--out", type=Path, default=RESULTS, metavar="DIR", help="the folder to try (default: results)")
    add_device_option(parser)
    with Watchdog() as watchdog:
        examination = Examination(watchdog)
        examination.begin("launcher")
        return run_on_ranks(parser, argv, examination.with_mpi, examination.without_mpi)


class Examination:
    def __init__(self, watchdog: Watchdog) -> None:
        self._watchdog, self._rank = watchdog, launched_as().rank
        self._check, self._status = "", SUCCESS

    def with_mpi(self, args: argparse.Namespace, world: World) -> int:
        self._rank = world.rank
        self._show(check_launcher(world))
        return self._examine(args, world)

    def without_mpi(self, args: argparse.Namespace, error: InputError) -> int:
        self._show([Finding("FAILED", str(error))])
        if launched_as().size == 1:
            return self._examine(args, None)
        time.sleep(FIRST_WORD_S * (self._rank > 0))
        return FAILURE

    def begin(self, check: str) -> None:
        self._check, (seconds, mend) = check, CHECKS[check]
        hung, crashed = (
            self._line(Finding("FAILED", f"rank {self._rank} {event}. {mend}"))
            for event in (f"has waited for {seconds:.0f} s", "was ended here")
        )
        # If all hang, rank 0 speaks first, and its end ends the others.
        self._watchdog.allow(seconds + FIRST_WORD_S * (self._rank > 0), hung, crashed)

    def _examine(self, args: argparse.Namespace, world: World | None) -> int:
        self.begin("devices")
        findings, device = check_devices(world, args.device)
        self._show(findings)
        if world is not None:
            self.begin("ring")
            self._show(check_ring(world, device))
        self.begin("folder")
        self._show(check_folder(world, args.out))
        return self._status

    def _show(self, findings: list[Finding]) -> None:
        if self._rank == 0:
            print("\n".join(map(self._line, findings)), flush=True)
        if any(finding.verdict == "FAILED" for finding in findings):
            self._status = FAILURE

    def _line(self, finding: Finding) -> str:
        return f"{finding.verdict:<8}{self._check:<10}{finding.text}"


if __name__ == "__main__":
    sys.exit(main())
