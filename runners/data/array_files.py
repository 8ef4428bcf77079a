"""Opens a user's .npz archive, dense or SciPy's."""

import lzma
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tokenize import TokenError

from netsim.errors import InputError
from netsim.memory import require_memory

# zipfile, NumPy's header parser and SciPy each let errors of their own through on a damaged file.
DAMAGE = (
    *(zipfile.BadZipFile, zlib.error, lzma.LZMAError, OSError, EOFError, RuntimeError),
    *(TokenError, SyntaxError, ValueError, TypeError, LookupError, AttributeError, ArithmeticError, MemoryError),
)


@contextmanager
def open_arrays(path: Path, complaint: str) -> Iterator[zipfile.ZipFile]:
    """Checks that the arrays fit into memory. Damage found within the block raises `complaint`, with {} the cause."""
    try:
        with zipfile.ZipFile(path) as archive:
            require_memory(
                sum(member.file_size for member in archive.infolist()), f"{path}, unpacked,", "save fewer rows"
            )
            yield archive
    except InputError:
        raise
    except DAMAGE as error:
        raise InputError(f"{path} {complaint.format(str(error)[:200])}") from None
