import csv
import io
import zipfile

import numpy as np
import pandas as pd
import pytest
from scipy import sparse

from netsim.errors import InputError
from runners.data.formats import read_source
from runners.data.layout import ReadOptions
from runners.data.sparse_formats import read_sparse

pytestmark = pytest.mark.filterwarnings("error", "ignore:.*created on Python 2")

WORDS = ["red", "a,b", 'x "y" z', "p;q", "two\nlines", "t\tu v", "#1", "é|ü", "12:30 h", "total", "it's"]
TEXT_PIECES = [*',;\t|"\n\r #-.e019:\0\x0c\x85\u2028é', "NA", "inf", "1e999", "9" * 400, '""', "\n\n", "True"]
BYTE_PIECES = [bytes([byte]) for byte in b"\0\1\x08\x0c\x0e\xff019(),'OUSVf "] + [b"\xff" * 4, b"9" * 12]


def some_table(stream):
    rows = range(stream.randint(12, 30))
    kinds = {
        "count": lambda: stream.randint(-5000, 5000),
        "share": stream.random,
        "price": lambda: round(stream.uniform(0, 3000), 2),
        "tiny": lambda: stream.gauss(0, 1) * 10.0 ** stream.randint(-30, 30),
        "patchy": lambda: stream.choice([np.nan, 0.25, 1.5, 70.0]),
        "word": lambda: stream.choice(WORDS[: len(rows) // 2]),
    }
    names = stream.sample(list(kinds), stream.randint(1, len(kinds)))
    return pd.DataFrame({name: [kinds[name]() for _ in rows] for name in names} | {"y": [n % 3 for n in rows]})


def some_style(stream):
    return {
        **stream.choice([{"sep": mark} for mark in ",;\t| "] + [{"sep": mark, "decimal": ","} for mark in ";\t"]),
        "quoting": stream.choice([csv.QUOTE_MINIMAL, csv.QUOTE_ALL, csv.QUOTE_NONNUMERIC]),
        "lineterminator": stream.choice(["\n", "\r\n"]),
        "index": stream.random() < 0.3,
        "na_rep": "NA",
    }


def test_any_table_that_pandas_writes_reads_back(cases, tmp_path):
    for stream in cases(40):
        table, style = some_table(stream), some_style(stream)
        table.to_csv(tmp_path / "t", encoding=stream.choice(["utf-8", "utf-8-sig", "utf-16", "cp1252"]), **style)
        read = read_source(tmp_path / "t", ReadOptions()).train
        assert read.classes.codes.tolist() == table.pop("y").tolist(), style
        assert list(read.features.columns) == list(table), style
        for name, column in read.features.columns.items():
            if name == "word":
                assert [column.names[code] for code in column.codes] == [" ".join(w.split()) for w in table[name]]
            else:
                np.testing.assert_array_equal(column, table[name])


def test_a_damaged_table_is_read_or_refused_by_name_for_training_and_prediction(cases, damage, tmp_path):
    path, refusals = tmp_path / "table.csv", []
    for stream in cases(40):
        clean = some_table(stream).to_csv(header=stream.random() < 0.7, **some_style(stream))
        path.write_bytes(clean.encode())
        try:
            like = stream.choice([None, read_source(path, ReadOptions()).layout])
            path.write_bytes(damage(clean, stream, TEXT_PIECES).encode())
            read = read_source(path, ReadOptions(like=like, predicting=like is not None)).train
        except InputError as error:
            refusals.append(str(error))
            continue
        assert {len(column) for column in read.features.columns.values()} == {len(read)}
    assert refusals
    assert all(str(path) in message for message in refusals)


def damaged_archive(clean, stream, damage):
    """The archive's own bytes, or those of a member under a correct checksum."""
    if stream.random() < 0.5:
        at = stream.randrange(len(clean))
        return clean[:at] + (piece := stream.choice(BYTE_PIECES)) + clean[at + len(piece) :], True
    with zipfile.ZipFile(io.BytesIO(clean)) as old, zipfile.ZipFile(file := io.BytesIO(), "w") as new:
        victim = stream.choice(old.namelist())
        for name in old.namelist():
            new.writestr(name, damage(old.read(name), stream, BYTE_PIECES) if name == victim else old.read(name))
    return file.getvalue(), False


@pytest.mark.parametrize("form", ["dense", "csr", "csc", "coo", "dia", "bsr"])
def test_a_damaged_npz_is_unchanged_or_refused_by_name(cases, damage, tmp_path, form):
    path, matrix, refusals = tmp_path / "X.npz", np.arange(12.0).reshape(4, 3) % 5, []
    sparse.save_npz(tmp_path / "Y.npz", sparse.eye(4).tocsr())
    if form == "dense":
        np.savez(path, x=matrix, y=np.arange(4) % 2)
    else:
        sparse.save_npz(path, sparse.csr_matrix(matrix).asformat(form))
    clean = path.read_bytes()
    for stream in cases(100 if form == "dense" else 25):
        content, has_checksum = damaged_archive(clean, stream, damage)
        path.write_bytes(content)
        try:
            features = (
                read_source(path, ReadOptions()).train.features if form == "dense" else read_sparse(path).features
            )
        except InputError as error:
            refusals.append(str(error))
            continue
        if has_checksum:
            read = np.column_stack(list(features.columns.values())) if form == "dense" else features.toarray()
            assert np.array_equal(read, matrix)
    assert refusals
    assert all(str(path) in message for message in refusals)
