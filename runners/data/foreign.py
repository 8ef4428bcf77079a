"""Names the formats that are not read, so that none is taken for text."""

import re
from pathlib import Path

from netsim.errors import InputError
from runners.data.compressed import open_bytes

FOREIGN_FORMATS = {
    rb"PK\x03\x04": "a zip archive or a spreadsheet; unpack it, or save it as {text}",
    rb"\x28\xb5\x2f\xfd|7z\xbc\xaf|Rar!\x1a": "a Zstandard, 7-Zip or RAR archive; unpack it",
    rb"\xd0\xcf\x11\xe0": "a spreadsheet; save it as {text}",
    rb"PAR1|ARROW1|\x89HDF|SQLite format|MATLAB ": "a binary table; export it as {text} or .npz",
    rb"\x93NUMPY": "a single array; save features and labels with np.savez(path, x=..., y=...)",
    rb"\x80[\x02-\x05]": "a pickle, which is unsafe to load; save it as {text} or .npz",
    rb"\x89PNG|\xff\xd8\xff|GIF8": "one image; give the folder that holds the images",
    rb"(?s).{257}ustar": "a tar archive; unpack it",
    rb"\s*(\{\s*\"|\[\s*[\[{])": "JSON; export it as {text}",
    rb"(?i)\s*<(!doctype|html|\?xml)": "a web page or XML, as a failed download leaves; fetch the data again",
    rb"(?i)(\s*%.*\n)*\s*@relation": "ARFF; keep only the lines below @data",
    rb"version https://git-lfs": "a Git LFS pointer; fetch the data with `git lfs pull`",
}


def refuse_foreign(path: Path, text: str) -> None:
    """`text` names the text format that the caller reads."""
    with open_bytes(path) as file:
        start = file.read(4096)
    for magic, description in FOREIGN_FORMATS.items():
        if re.match(magic, start):
            raise InputError(f"{path} is {description.format(text=text)}")
