"""An object whose arrays lie in a file, so that the processes which map it share their memory."""

import mmap
import pickle
from pathlib import Path
from typing import Any, NamedTuple

ALIGNMENT = 64


class Stored(NamedTuple):
    """It goes from rank to rank as a message. Only the arrays' bytes are ever read from the file."""

    path: Path
    pickled: bytes
    places: list[slice]


def store(value: object, path: Path) -> Stored:
    buffers: list[pickle.PickleBuffer] = []
    pickled, places = pickle.dumps(value, protocol=5, buffer_callback=buffers.append), []
    with path.open("wb") as file:
        for buffer in buffers:
            start = file.tell()
            places.append(slice(start, start + file.write(buffer.raw())))
            file.write(bytes(ALIGNMENT - file.tell() % ALIGNMENT))
    return Stored(path, pickled, places)


def open_stored(stored: Stored) -> Any:
    """It outlives the file. Its arrays are writable, as compiled kernels expect, and a write copies only its page."""
    with stored.path.open("rb") as file:
        memory = memoryview(mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_COPY))
    return pickle.loads(stored.pickled, buffers=[memory[place] for place in stored.places])
