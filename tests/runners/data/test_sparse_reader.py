import bz2
import gzip
import lzma

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import sparse
from sklearn.datasets import dump_svmlight_file

from netsim.errors import InputError
from runners.data import sparse_text
from runners.data.sparse_formats import read_sparse
from runners.data.sparse_rows import SparseLayout
from runners.data.sparse_text import looks_like_sparse_text
from runners.tasks.multilabel.dataset import load_dataset
from runners.tasks.multilabel.options import MultilabelData

CLEAN = "3 4 3\n0,2 0:1 3:0.5\n 1:-2\n1 2:1e-2\n"
FEATURES = np.array([[1, 0, 0, 0.5], [0, -2, 0, 0], [0, 0, 0.01, 0]], np.float32)
LABELS = [[1, 0, 1], [0, 0, 0], [0, 1, 0]]


@pytest.fixture(scope="module")
def write(tmp_path_factory):
    path = tmp_path_factory.mktemp("sparse") / "rows.txt"

    def write(content):
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return path

    return write


@pytest.mark.parametrize(
    "content",
    [
        CLEAN,
        CLEAN.partition("\n")[2],
        CLEAN.rstrip(),
        CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("\n", "\r"),
        CLEAN.replace("\n", "  \n") + "\n \n",
        CLEAN.replace("\n", "\n\n"),
        CLEAN.replace(" ", "\t"),
        CLEAN.replace(",", ", "),
        CLEAN.replace("0,2", "2,0,2 qid:7"),
        CLEAN.replace("0:1 3:0.5", "3:.5 1:0 0:+1."),
        "# made by é\n" + CLEAN.replace("\n", " # 9:9, note\n# more\n"),
        CLEAN.encode("utf-8-sig"),
        CLEAN.encode("utf-16"),
        gzip.compress(CLEAN.encode(), mtime=0),
        bz2.compress(CLEAN.encode()),
        lzma.compress(CLEAN.encode("utf-8-sig")),
    ],
    ids=lambda content: repr(content)[:24],
)
def test_spellings_of_one_file_read_alike(write, content):
    rows = read_sparse(write(content))
    assert np.array_equal(rows.features.toarray(), FEATURES)
    assert rows.features.nnz == 4
    assert rows.labels.toarray().tolist() == LABELS
    assert looks_like_sparse_text(write(content))


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("1 1:1\n0 7:1 2:1 9:1 9:1\n", "line 2: index 9 appears twice"),
        ("1 1:1\n# note\n1 2:nan\n", "line 3: '2:nan' is not finite"),
        ("1 1:-Inf\n", "line 1: '1:-Inf' is not finite"),
        ("1 1:1e39\n", "line 1: the value at index 1 is too large"),
        ("1 1:1\n1 2:0,5\n", "line 2: cannot read '2:0,5'"),
        ("1 -2:1\n", "line 1: cannot read '-2:1'"),
        ("1 2:\n", "line 1: cannot read '2:'"),
        ("1 2:1e\n", "line 1: cannot read '2:1e'"),
        ("cat 2:1\n", "line 1: cannot read 'cat'"),
        ("1,\n", "line 1: a label is missing"),
        ("1 99999999999999999999999:1\n", "line 1: index .* is past the limit"),
        ("1 4 3\n0 4:1\n", "line 2: index 4 is past the header's 4 features"),
        ("1 4 3\n3 0:1\n", "line 2: label 3 is not among the header's 3"),
        ("1 4 3\n0 0:1\n0 0:1\n", "line 3: the header on line 1 promises 1 rows, but there are 2"),
        ("3 4 3\n0 0:1\n0 0:1\n", "line 3: the header on line 1 promises 3 rows, but there are 2"),
        ("1 999999999999 3\n0 0:1\n", "line 1: has or claims 999,999,999,999 features"),
        ("1 4 999999999999\n0 0:1\n", "line 1: has or claims 999,999,999,999 labels"),
        ("999999999999 4 3\n0 0:1\n", "line 1: has or claims 999,999,999,999 rows"),
        ("9007199254740993 1:1\n9007199254740992 1:1\n", "line 1: label 9.01e.15 is past the limit"),
        ("1,2,3\n4,5,6\n", "line 1: no row from here on has an index:value pair"),
        ("# nothing", "line 1: the file ends without a row"),
        ("", "line 1: the file ends without a row"),
    ],
)
def test_bad_text_is_refused_with_file_and_line(write, content, message):
    with pytest.raises(InputError, match=f"rows.txt, {message}"):
        read_sparse(write(content))


@pytest.mark.parametrize("compress", [gzip.compress, bz2.compress, lzma.compress])
def test_a_truncated_archive_is_refused(write, compress):
    archive = compress("".join(f"1 {index}:1\n" for index in range(5000)).encode())
    with pytest.raises(InputError, match=r"rows\.txt: the archive is truncated"):
        read_sparse(write(archive[: len(archive) // 2]))


@pytest.mark.parametrize("content", ["a,b\n1,2\n", "1 2 3\n4 5 6\n", "t,y\n12:30,1\n", "2024-01-01 12:30\n", ""])
def test_tables_are_not_taken_for_sparse_text(write, content):
    assert not looks_like_sparse_text(write(content))


@pytest.mark.parametrize(("name", "pack"), [("rows.gz", bytes), ("rows.bz2", gzip.compress), ("rows", lzma.compress)])
def test_the_contents_and_not_the_name_say_how_a_file_is_packed(tmp_path, name, pack):
    (tmp_path / name).write_bytes(pack(CLEAN.encode()))
    assert np.array_equal(read_sparse(tmp_path / name).features.toarray(), FEATURES)


def test_a_given_encoding_is_used(write):
    assert np.array_equal(read_sparse(write(CLEAN.encode("cp500")), encoding="cp500").features.toarray(), FEATURES)


def test_the_header_decides_whether_a_blank_line_is_a_row(write):
    assert read_sparse(write("3 2 2\n0 0:1\n\n1 1:1\n\n")).labels.toarray().tolist() == [[1, 0], [0, 0], [0, 1]]


def test_class_labels_are_matched_by_value(write):
    rows = read_sparse(write("+1 1:1\n-1 1:1\n1.0 1:1\n2.5 1:1\n"))
    assert rows.layout.label_names == ["-1", "1", "2.5"]
    assert rows.labels.indices.tolist() == [1, 0, 1, 2]
    assert SparseLayout.model_validate_json(rows.layout.model_dump_json()) == rows.layout


def test_a_later_file_keeps_the_training_columns(write):
    layout = read_sparse(write("3 0:1 1:1\n7 2:1 3:1\n")).layout
    assert read_sparse(write("7 1:5 2:6\n"), layout).features.toarray().tolist() == [[0, 5, 6, 0]]
    later = read_sparse(write("7 1:5 9:1\n5 2:6\n0:1\n"), layout)
    assert later.features.toarray().tolist() == [[0, 5, 0, 0], [0, 0, 6, 0], [1, 0, 0, 0]]
    assert later.layout.label_names == ["3", "7", "5"]
    assert later.labels.toarray().tolist() == [[0, 1, 0], [0, 0, 1], [0, 0, 0]]


def test_reads_what_scikit_learn_writes(write):
    features = sparse.random(40, 30, 0.3, format="csr", random_state=0)
    classes = np.arange(40) % 3
    path = write("")
    dump_svmlight_file(features, classes, str(path), comment="a note", query_id=classes)
    rows = read_sparse(path)
    assert np.array_equal(rows.features.toarray(), features.toarray().astype(np.float32))
    assert np.array_equal(rows.labels.indices, classes)


VALUES = st.floats(width=32, allow_nan=False, allow_infinity=False)
ROWS = st.tuples(st.sets(st.integers(0, 5)), st.dictionaries(st.integers(0, 20), VALUES, max_size=6))


@given(st.lists(ROWS, min_size=1, max_size=8), st.sampled_from(["{!r}", "{:.9g}", "{:.30E}"]), st.integers(1, 99))
def test_any_rows_survive_writing_and_reading_in_any_chunks(write, rows, style, chunk):
    lines = [f"{len(rows)} 21 6"]
    features, labels = np.zeros((len(rows), 21), np.float32), np.zeros((len(rows), 6))
    for row, (its_labels, pairs) in enumerate(rows):
        words = [f"{index}:{style.format(value)}" for index, value in pairs.items()]
        lines.append(" ".join([",".join(map(str, its_labels)), *words]))
        features[row, list(pairs)] = list(pairs.values())
        labels[row, list(its_labels)] = 1
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(sparse_text, "CHUNK_CHARACTERS", chunk)
        read = read_sparse(write("\n".join(lines) + "\n"))
    assert np.array_equal(read.features.toarray(), features)
    assert np.array_equal(read.labels.toarray(), labels)
    assert read.features.has_canonical_format


def test_npz_features_find_their_labels_beside_them(tmp_path):
    features = tmp_path / "X_train.npz"
    sparse.save_npz(features, sparse.coo_matrix(FEATURES))
    with pytest.raises(InputError, match="has no labels"):
        read_sparse(features)
    assert read_sparse(features, SparseLayout(features=5, labels=2)).labels.shape == (3, 2)
    sparse.save_npz(tmp_path / "Y_train.npz", sparse.csc_matrix(LABELS))
    rows = read_sparse(features)
    assert np.array_equal(rows.features.toarray(), FEATURES)
    assert rows.labels.toarray().tolist() == LABELS
    assert read_sparse(features.rename(tmp_path / "nameless"), rows.layout).features.nnz == 4


def test_bad_npz_files_are_refused(tmp_path):
    path = tmp_path / "X.npz"
    sparse.save_npz(path, sparse.csr_matrix([[0, 1], [np.nan, 0]]))
    with pytest.raises(InputError, match="row 1, column 0: not a finite"):
        read_sparse(path)
    path.write_bytes(path.read_bytes()[:-40])
    with pytest.raises(InputError, match="truncated"):
        read_sparse(path)
    np.savez(path, format="csr", shape=(1, 2), data=[1.0], indices=[5], indptr=[0, 1])
    with pytest.raises(InputError, match="not a sparse matrix"):
        read_sparse(path)
    sparse.save_npz(path, sparse.coo_matrix((10**12, 2)))
    with pytest.raises(InputError, match="claims 1,000,000,000,000 rows"):
        read_sparse(path)


@pytest.mark.parametrize("name", ["{}t.npz", "train{}.npz", "{}test_eurlex.npz", "eurlex_{}.npz"])
def test_any_x_of_a_name_may_stand_for_y(tmp_path, name):
    sparse.save_npz(tmp_path / name.format("X"), sparse.csr_matrix(FEATURES))
    sparse.save_npz(tmp_path / name.format("Y"), sparse.csr_matrix(LABELS))
    assert read_sparse(tmp_path / name.format("X")).labels.toarray().tolist() == LABELS


def test_test_rows_without_labels_stop_a_run_before_it_trains(tmp_path):
    for name, matrix in {"X": FEATURES, "Y": LABELS, "test": FEATURES}.items():
        sparse.save_npz(tmp_path / f"{name}.npz", sparse.csr_matrix(matrix))
    with pytest.raises(InputError, match=r"test\.npz: no test row has a label"):
        load_dataset(MultilabelData(path=tmp_path / "X.npz", test_path=tmp_path / "test.npz"), seed=0)


def test_labels_that_are_one_number_in_two_spellings_get_a_note(write):
    assert "'1.1' and '1.10' are one class" in read_sparse(write("1.1 0:1\n2,1.10 1:1\n")).notes[0]
    assert not read_sparse(write("1.1 0:1.10 # 1.100\n1.2 1:1.1\n")).notes
