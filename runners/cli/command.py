"""What the commands share: their options, and how errors become a message and an exit status."""

import argparse
import os
import signal
import sys
from collections.abc import Callable
from pathlib import Path
from typing import get_args

from netsim.errors import DeadlockError, InputError
from runners.cli.console import show_error
from runners.common.user_code import user_traceback
from runners.storage.destination import Destination
from runners.tasks.devices import DeviceKind

SUCCESS, FAILURE, BAD_INPUT = 0, 1, 2
# As shells do, a signal's number is added to this.
SIGNALLED = 128


def new_parser(command: str, description: str | None) -> argparse.ArgumentParser:
    # Abbreviations would tie each new flag to those that scripts already shorten.
    return argparse.ArgumentParser(prog=f"gossiplab {command}", description=description, allow_abbrev=False)


def add_set_option(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--set",
        action="append",
        default=[],
        dest="overrides",
        metavar="KEY=VALUE",
        help='override a key, as in topology.nodes=16 or network.latency="20 ms"; KEY= removes it',
    )


def add_run_options(parser: argparse.ArgumentParser) -> None:
    add_set_option(parser)
    parser.add_argument("--out", type=Path, metavar="DIR", help="the result folder (default: a new one in results/)")
    parser.add_argument("--overwrite", action="store_true", help="replace the run that --out already holds")
    parser.add_argument(
        "--resume",
        action="store_true",
        help="go on from the newest checkpoint in --out, or of the last run",
    )
    parser.add_argument("--dry-run", action="store_true", help="check and describe the run, but train nothing")
    parser.add_argument("--trace", action="store_true", help="also write trace.json, each node's use of its time")
    add_device_option(parser)


def destination_for(args: argparse.Namespace, scenario: Path, backend: str) -> Destination:
    return Destination(args.out, scenario, backend, args.overwrite, args.resume)


def add_device_option(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--device",
        choices=get_args(DeviceKind),
        default="auto",
        help="where a torch model runs (default: auto, a GPU if there is one)",
    )


def exit_status(command: Callable[[], int], speak: bool = True) -> int:
    """Run a command. Expected errors get one line, if this process is the one to `speak`; bugs keep their traceback."""
    try:
        return command()
    except InputError as error:
        status, message = BAD_INPUT, str(error)
    except (DeadlockError, MemoryError) as error:
        status, message = FAILURE, str(error) or "out of memory"
    except BrokenPipeError:
        # The reader, such as `head`, has had enough. Python would complain again as it flushes on exit.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return FAILURE
    except KeyboardInterrupt:
        status, message = SIGNALLED + signal.SIGINT, "interrupted"
    except Exception as error:
        if (trace := user_traceback(error)) is None:
            raise
        status, message = FAILURE, f"your code failed:\n{trace.rstrip()}"
    if speak:
        show_error(message)
    return status
