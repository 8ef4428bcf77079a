"""Starts a command on every rank of an MPI job, so that help and bad input are answered once."""

from __future__ import annotations

import argparse
import contextlib
import io
import time
from collections.abc import Callable
from typing import TYPE_CHECKING

from netsim.backends.mpi.launch import join, launched_as
from netsim.errors import InputError
from runners.cli import console
from runners.cli.command import BAD_INPUT, exit_status

if TYPE_CHECKING:
    from netsim.backends.mpi.world import World

# A launcher may kill all processes when one fails, so the silent ones give the first time to speak.
FIRST_WORD_S = 2.0


def run_on_ranks(
    parser: argparse.ArgumentParser, argv: list[str] | None, command: Callable[[argparse.Namespace, World], int]
) -> int:
    """Returns the exit status."""
    try:
        world = join()
    except InputError as error:
        if launched_as()[1] == 0:
            parser.parse_args(argv)
            console.show_error(str(error))
        else:
            time.sleep(FIRST_WORD_S)
        return BAD_INPUT
    if world.rank == 0:
        args = parser.parse_args(argv)
    else:
        with contextlib.redirect_stdout(io.StringIO()), contextlib.redirect_stderr(io.StringIO()):
            args = parser.parse_args(argv)

    def run() -> int:
        with world.aborting_on_failure(shared=InputError):
            return command(args, world)

    return exit_status(run, speak=world.rank == 0)
