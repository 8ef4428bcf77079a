"""Fills the cache of known sets. Of many processes, one downloads, and the others wait and then read."""

import os
import shutil
import socket
import sys
from collections.abc import Callable
from http.client import HTTPException
from pathlib import Path

from netsim.errors import InputError

PATIENCE_S = 15


def cache_folder() -> Path:
    if chosen := os.environ.get("GOSSIPLAB_DATA"):
        return Path(chosen).expanduser()
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "gossiplab"


def fetch_once(name: str, fill: Callable[[Path], None], urls: list[str]) -> Path:
    """The set's folder in the cache. It is filled under another name, so it exists only when whole."""
    folder = cache_folder() / name
    if folder.exists():
        return folder
    from filelock import FileLock

    partial = folder.with_name(f"{name}.partial")
    patience = socket.getdefaulttimeout()
    try:
        folder.parent.mkdir(parents=True, exist_ok=True)
        with FileLock(folder.with_name(f"{name}.lock")):
            if not folder.exists():
                print(f"Fetching {name} into {folder}", file=sys.stderr)
                shutil.rmtree(partial, ignore_errors=True)
                partial.mkdir()
                socket.setdefaulttimeout(PATIENCE_S)  # torchvision would wait for a silent server for ever
                fill(partial)
                partial.rename(folder)
    except (OSError, RuntimeError, HTTPException) as error:
        raise InputError(
            f"{name} could not be fetched into {folder} ({error}). Download {', '.join(urls)} elsewhere, put "
            f"{'it' if len(urls) == 1 else 'them'} in a folder, and set data.path to that folder. "
            "GOSSIPLAB_DATA moves the cache"
        ) from None
    finally:
        socket.setdefaulttimeout(patience)
    return folder
