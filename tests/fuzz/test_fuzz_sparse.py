"""Damaged sparse text reads as a plain parser reads it, or both refuse it."""

import re

import numpy as np
import pytest

from netsim.errors import InputError
from runners.data import sparse_scan
from runners.data.sparse_formats import read_sparse

TEXT = "# note\n+1 1:0.5 3:1200.25\n\n-1,2 qid:3 4:1e-3 2:-1 # 5:5\n 7:.5\n3\n1, 2\t0:1. 12:7E+2\n"
PIECES = [*"0123456789 \t\n:,.#-+eEq\0é", "qid:", "nan", "1e39", "1e-60", "0" * 30, "9" * 30]
NUMBER = r"[-+]?(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:[eE][-+]?[0-9]+)?"
ROW = re.compile(rf"({NUMBER}(?:, *{NUMBER})* )? *((?:(?:[0-9]+|qid):{NUMBER} +)*)")


def plain_rows(text):
    """Each row's labels and values, or None for text that is to be refused."""
    rows = []
    for line in text.split("\n"):
        if not (line := line.partition("#")[0].replace("\t", " ").strip(" ")):
            continue
        if not (match := ROW.fullmatch(line + " ")):
            return None
        labels = {float(label) for label in match[1].split(",")} if match[1] else set()
        pairs = [(int(index), float(value)) for index, value in re.findall(r"(?<!\S)([0-9]+):(\S+)", match[2])]
        too_large = [abs(label) >= 2**53 for label in labels] + [i >= 10**8 or abs(v) > 3.4028235e38 for i, v in pairs]
        if len(dict(pairs)) < len(pairs) or any(too_large):
            return None
        if labels or pairs:
            rows.append((labels, dict(pairs)))
    return rows if any(pairs for _, pairs in rows) else None


def test_damaged_text_reads_as_a_plain_parser_reads_it(cases, damage, tmp_path):
    path, outcomes = tmp_path / "rows.txt", set()
    for stream in cases(250):
        path.write_bytes((text := damage(TEXT, stream, PIECES)).encode())
        outcomes.add((expected := plain_rows(text)) is None)
        if expected is None:
            with pytest.raises(InputError, match=r"rows\.txt, line \d+: "):
                read_sparse(path)
            continue
        features, labels, layout, *_ = read_sparse(path)
        assert features.shape[0] == len(expected), text
        for row, (its_labels, pairs) in enumerate(expected):
            span = slice(*features.indptr[row : row + 2])
            values = {index: np.float32(value) for index, value in pairs.items() if np.float32(value)}
            assert dict(zip(features.indices[span], features.data[span], strict=True)) == values, text
            names = [layout.label_names[label] for label in labels.indices[slice(*labels.indptr[row : row + 2])]]
            assert sorted(map(float, names)) == pytest.approx(sorted(its_labels), rel=1e-14), text
    assert outcomes == {True, False}


def test_the_scanner_stays_within_its_arrays(cases, damage, monkeypatch):
    """Compiled code does not check its indices, but the same functions do when Python runs them."""
    texts = [damage(TEXT, stream, PIECES).encode() + b"\n" for stream in cases(100)]
    compiled = [sparse_scan.scan(text) for text in texts]
    for name, function in list(vars(sparse_scan).items()):
        if hasattr(function, "py_func"):
            monkeypatch.setattr(sparse_scan, name, function.py_func)
    for text, expected in zip(texts, compiled, strict=True):
        found = sparse_scan.scan(text)
        assert (found.fault, found.indices.tolist()) == (expected.fault, expected.indices.tolist())
