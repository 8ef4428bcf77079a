"""What the commands share: their options, and how errors become a message and an exit status."""

import argparse
import os
import signal
import sys
from collections.abc import Callable
from typing import get_args

from netsim.errors import DeadlockError, InputError
from runners.cli.console import show_error
from runners.common.user_code import user_traceback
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
