"""What the commands share: their options, their start under MPI, and how errors become a message and an exit status."""

import argparse
import contextlib
import errno
import io
import os
import signal
import sys
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import get_args

from netsim.backends.mpi.launch import join, launched_as
from netsim.errors import DeadlockError, InputError, first_few
from runners.cli.console import show_error
from runners.common.annotations import World
from runners.common.user_code import user_traceback
from runners.scenario.files import BUNDLED
from runners.tasks.devices import DeviceKind

SUCCESS, FAILURE, BAD_INPUT = 0, 1, 2
# As shells do, a signal's number is added to this.
SIGNALLED = 128
# A launcher may kill all processes when one fails, so the silent ones give the first time to speak.
FIRST_WORD_S = 2.0
FULL = errno.ENOSPC, errno.EDQUOT, errno.EFBIG
BAD_PATH = errno.EACCES, errno.ENAMETOOLONG


def new_parser(command: str, description: str | None) -> argparse.ArgumentParser:
    # Abbreviations would tie each new flag to those that scripts already shorten.
    return argparse.ArgumentParser(prog=f"gossiplab {command}", description=description, allow_abbrev=False)


def add_scenario_argument(parser: argparse.ArgumentParser, default: str) -> None:
    text = f"a TOML file or a bundled scenario's name (default: {default})"
    parser.add_argument("scenario", nargs="?", default=str(BUNDLED / f"{default}.toml"), help=text)


def add_output_option(parser: argparse.ArgumentParser, text: str, required: bool = False) -> None:
    parser.add_argument("-o", "--output", type=Path, metavar="FILE", required=required, help=text)


def add_set_option(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--set",
        action="append",
        default=[],
        dest="overrides",
        metavar="KEY=VALUE",
        help='override a key, as in topology.nodes=16 or network.latency="20 ms"; KEY= removes it',
    )


def add_tensorboard_option(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--tensorboard", action="store_true", help="also write each evaluation for TensorBoard")


def add_device_option(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--device",
        choices=get_args(DeviceKind),
        default="auto",
        help="where a torch model runs (default: auto, a GPU if there is one)",
    )


def command(main: Callable[[list[str] | None], int]) -> Callable[..., int]:
    """Makes a function of the command line's words return an exit status, whatever goes wrong."""
    return lambda argv=None: exit_status(lambda: main(argv))


def exit_status(action: Callable[[], int], speak: bool = True) -> int:
    """Run a command. Expected errors get one line, if this process is the one to `speak`; bugs keep their traceback."""
    try:
        try:
            return action()
        finally:
            if sys.stdout is not None:
                sys.stdout.flush()
    except InputError as error:
        status, message = BAD_INPUT, str(error)
    except (DeadlockError, MemoryError) as error:
        status, message = FAILURE, str(error) or "out of memory"
    except BrokenPipeError:
        # The reader, such as `head`, has had enough.
        _drop_output()
        return FAILURE
    except KeyboardInterrupt:
        status, message = SIGNALLED + signal.SIGINT, "interrupted"
    except Exception as error:
        if (trace := user_traceback(error)) is not None:
            status, message = FAILURE, f"your code failed:\n{trace.rstrip()}"
        elif isinstance(error, OSError) and error.errno in FULL and error.filename is None:
            # Files are written under `writing`, which names them.
            _drop_output()
            status, message = BAD_INPUT, f"cannot write to standard output: {error.strerror}"
        elif isinstance(error, OSError) and error.errno in BAD_PATH and error.filename is not None:
            # Even asking whether such a path exists fails.
            status, message = BAD_INPUT, f"cannot use {error.filename}: {error.strerror}"
        else:
            raise
    if speak:
        with contextlib.suppress(OSError):
            show_error(message)
    return status


def _drop_output() -> None:
    """Or Python would complain again as it flushes on exit."""
    with contextlib.suppress(io.UnsupportedOperation):
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())


def run_on_ranks(
    parser: argparse.ArgumentParser,
    argv: list[str] | None,
    body: Callable[[argparse.Namespace, World], int],
    without_mpi: Callable[[argparse.Namespace, InputError], int] | None = None,
) -> int:
    """Starts a command on every rank, so that help and bad input are answered once. Returns the exit status.

    Where the ranks cannot be joined, each process calls `without_mpi` with the reason, or else the command is refused.
    """
    try:
        world = join()
    except InputError as error:
        if without_mpi is not None:
            return exit_status(partial(without_mpi, parser.parse_args(argv), error))
        if launched_as().rank == 0:
            parser.parse_args(argv)
            show_error(str(error))
        else:
            time.sleep(FIRST_WORD_S)
        return BAD_INPUT

    def parse() -> argparse.Namespace:
        if world.rank == 0:
            return parser.parse_args(argv)
        with contextlib.redirect_stdout(io.StringIO()), contextlib.redirect_stderr(io.StringIO()):
            return parser.parse_args(argv)

    def agree_on(name: str | None) -> None:
        """A rank that went on with another command, or alone, would wait for the others for ever."""
        names = world.of_all(name)
        if others := [rank for rank, each in enumerate(names) if each != names[0]]:
            raise InputError(f"rank {first_few(others)} has another command line than rank 0; give all the same")

    def run() -> int:
        with world.aborting_on_failure(shared=(InputError, SystemExit)):
            try:
                args = parse()
            except SystemExit:
                agree_on(None)
                raise
            agree_on(parser.prog)
        with world.aborting_on_failure(shared=InputError):
            return body(args, world)

    return exit_status(run, speak=world.rank == 0)
