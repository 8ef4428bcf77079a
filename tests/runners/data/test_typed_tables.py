"""Workbooks, Parquet, ARFF and DataFrames, each against a CSV file or an array of the same values."""

import gzip
import random

import numpy as np
import pandas as pd
import pytest

import gossiplab
from gossiplab._objects import Translator
from netsim.errors import InputError
from runners.data.sparse_formats import read_sparse
from runners.storage.saving import save_files
from runners.tasks.supervised.preprocessing import read_for_prediction

STREAM = np.random.default_rng(0)
NUMBERS = pd.DataFrame(STREAM.normal(size=(40, 3)) * [1e-3, 1, 1] + [0, 1.7e9, 0], columns=["a", "b", "c"])
Y = (NUMBERS["c"] > 0.3).to_numpy() * 1
TABLE = pd.DataFrame(
    {
        "id": [f"{n:03}" for n in range(40)],
        "size": NUMBERS["a"].round(9).where(np.arange(40) % 9 > 0),
        "count": STREAM.integers(50, size=40),
        "city": STREAM.choice(["Oslo", "Zürich, CH", None], 40),
        "paid": STREAM.random(40) < 0.5,
        "day": pd.date_range("2024-01-01", periods=40),
        "y": np.where(Y, "yes", "no"),
    }
)


@pytest.fixture
def saved(tmp_path):
    def as_file(data):
        path = (translator := Translator(tmp_path)).data_file(data)
        save_files(translator.files)
        return path

    return as_file


def assert_same_inputs(one, other):
    for split in "train", "test":
        assert np.array_equal(getattr(one, split).features, getattr(other, split).features)
        assert np.array_equal(getattr(one, split).labels, getattr(other, split).labels)


def test_one_table_gives_the_same_inputs_in_every_form(load, saved, tmp_path):
    TABLE.to_csv(tmp_path / "t.csv", index=False)
    TABLE.to_excel(tmp_path / "t.xlsx", index=False, startrow=2)
    TABLE.convert_dtypes().astype({"city": "category"}).set_index("id").to_parquet(tmp_path / "t.parquet")
    right = load(path=tmp_path / "t.csv")
    everything = read_for_prediction(tmp_path / "t.csv", right.preprocessing)
    for path in tmp_path / "t.xlsx", tmp_path / "t.parquet", saved(TABLE), saved((TABLE.iloc[:, :-1], TABLE["y"])):
        assert_same_inputs(dataset := load(path=path), right)
        assert_same_inputs(load(path=path, test_path=tmp_path / "t.csv"), load(path=tmp_path / "t.csv", test_path=path))
        new = read_for_prediction(path, dataset.preprocessing)
        assert np.array_equal(new.features, everything.features)
        assert new.passed_on["id"] == list(TABLE["id"])


@pytest.mark.parametrize("kind", [np.float32, np.float64])
@pytest.mark.parametrize("names", [["a", "b", "c"], [400, 410, 420], [0, 1, 2], ["#", "", "x;y"]])
def test_a_frame_and_an_array_of_the_same_numbers_give_the_same_inputs(load, saved, kind, names):
    frame = NUMBERS[["c", "a", "b"]].astype(kind).set_axis(names, axis=1)
    right = load(path=saved((frame.to_numpy(), Y)))
    assert_same_inputs(load(path=saved((frame, Y))), right)
    if "" not in names:  # which a table takes for an index
        assert_same_inputs(load(path=saved(pd.concat([frame, pd.Series(Y, name=1000)], axis=1))), right)


@pytest.mark.parametrize("frame", [NUMBERS, NUMBERS.set_axis(range(3), axis=1), TABLE.iloc[:, :-1]])
def test_a_frames_columns_go_by_name(load, saved, frame):
    backwards, path = frame.iloc[:, ::-1], saved((frame, Y))
    right = load(path=path, test_path=path)
    for test in (backwards, Y), backwards.assign(outcome=Y):
        assert_same_inputs(load(path=path, test_path=saved(test)), right)
    assert_same_inputs(load(path=saved(frame.assign(outcome=Y)), test_path=saved((backwards, Y))), right)
    new = read_for_prediction(saved(backwards.assign(weight=0.5)), right.preprocessing)
    assert np.array_equal(new.features, right.test.features)
    with pytest.raises(InputError, match="lacks the column"):
        load(path=path, test_path=saved((frame.rename(columns={frame.columns[1]: "other"}), Y)))


def test_without_names_on_one_side_columns_go_by_place(load, saved):
    named, plain = saved((NUMBERS, Y)), saved((NUMBERS.to_numpy(), Y))
    for train, test in (named, plain), (plain, named), (named, saved((pd.DataFrame(NUMBERS.to_numpy()), Y))):
        assert_same_inputs(load(path=train, test_path=test), load(path=plain, test_path=plain))


def test_predictions_carry_the_columns_that_name_their_rows(tmp_path):
    table = NUMBERS.assign(row=range(40), order_id=np.arange(40) * 10**15 + 1, y=Y)
    run = gossiplab.run(data={"path": table, "ignore": "row"}, steps=2, topology={"nodes": 2}, out=tmp_path / "run")
    best, every = run.predict(table, top=5), run.predict(table)
    assert list(best) == ["row", "score", "row (data)", "order_id"]
    assert list(best["order_id"]) == list(table["order_id"][every["score"].nlargest(5).index])


def test_a_sheet_is_chosen_by_name_and_its_numbers_keep_their_values(load, tmp_path):
    path, table = tmp_path / "book.xlsx", pd.DataFrame({"a": [1.234, "2,5", "3,5", 4] * 3, "y": [0, 1] * 6})
    with pd.ExcelWriter(path) as book:
        TABLE.to_excel(book, sheet_name="first", index=False)
        table.to_excel(book, sheet_name="second", index=False)
    assert any("'first' is read; see data.sheet" in note for note in load(path=path).notes)
    dataset = load(path=path, test_path=path, sheet="second", standardise=False)
    assert dataset.test.features[:4, 0] == pytest.approx([1.234, 2.5, 3.5, 4])
    with pytest.raises(InputError, match="did you mean 'second'"):
        load(path=path, sheet="secnd")


def test_a_hidden_sheet_is_passed_over(load, tmp_path):
    with pd.ExcelWriter(path := tmp_path / "t.xlsx") as book:
        TABLE[:2].to_excel(book, sheet_name="lookup", index=False)
        TABLE.to_excel(book, sheet_name="rows", index=False)
        book.sheets["lookup"].sheet_state = "hidden"
    assert any("'rows' is read" in note for note in load(path=path).notes)


def test_parquet_without_its_extra_says_what_to_install(load, tmp_path, monkeypatch):
    TABLE.to_parquet(tmp_path / "t")
    monkeypatch.setattr("runners.data.tables.frames.find_spec", lambda name: None)
    with pytest.raises(InputError, match="pip install pyarrow"):
        load(path=tmp_path / "t")


KEEL = """% made up
@relation two words
@attribute Class{positive,negative}
@attribute 'the length' real[0.0, 9.0]
@ATTRIBUTE\tRings integer [1, 29]
@attribute Sex {M, 'not known', F}
@attribute Spare real
@inputs the length, Rings, Sex
@output Class
@data
positive, 0.5, 7, M, 1
negative, <null>, 2.5, 'not known', 2

% more
negative,1.5,3,F,3
negative,?,4,M,4
"""
KEEL_AS_CSV = "the length,Rings,Sex,Class\n0.5,7,M,positive\n,2.5,not known,negative\n1.5,3,F,negative\n,4,M,negative\n"


@pytest.mark.parametrize(
    "content", [KEEL, KEEL.replace("\n", "\r\n").encode("utf-8-sig"), gzip.compress(KEEL.encode("utf-16"))]
)
def test_keels_arff_is_its_table(load, write, content):
    keel, table = write(content, "abalone.dat"), write(KEEL_AS_CSV)
    assert_same_inputs(load(path=keel, test_path=table), load(path=table, test_path=keel))


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("3,F", "3,X", "line 15: .* does not list"),
        ("1.5,3", "1.5,three", "line 15: .* has text"),
        ("1.5,3,", "1.5,", "line 15: .* not one value for each"),
        ("F}", "F" + ",a" * 50, "line 6: cannot read"),
        ("@output Class", "@output Klass", "line 9: .* no attribute 'Klass'"),
        ("@data", "", "line 11: cannot read"),
    ],
)
def test_a_fault_in_arff_is_named_with_its_line(load, write, old, new, message):
    with pytest.raises(InputError, match=message):
        load(path=write(KEEL.replace(old, new)))


ATTRIBUTES = ["w {0,1}", "tf numeric", "kind {a,b}", "name string", "sport {0,1}", "'=art' {1,0}"]
MULAN = "@relation tags\n" + "".join(f"@attribute {each}\n" for each in ATTRIBUTES) + "@data\n"
SPARSE_ROWS, DENSE_ROWS = "{0 1,3 x,4 1,5 0}\n{}\n{1 2.5, 2 b, 4 1}\n", "1,0,a,x,1,0\n0,0,a,y,0,1\n0,2.5,b,z,1,1\n"
XML = '<labels xmlns="http://mulan.sourceforge.net/labels"><label name="=art"><label name="sport"/></label></labels>'


@pytest.mark.parametrize("rows", [SPARSE_ROWS, DENSE_ROWS])
@pytest.mark.parametrize("told_by", ["xml", "relation", "key"])
def test_many_labels_are_read_from_arff(write, rows, told_by):
    path = write(MULAN.replace("tags", "'tags: -C -2'" if told_by == "relation" else "tags") + rows, "tags-train.arff")
    if told_by == "key":
        with pytest.raises(InputError, match=r"tags-train\.xml, or set data\.labels"):
            read_sparse(path)
    write(XML if told_by == "xml" else "", "tags.xml"), write("", "other.xml")
    read = read_sparse(path, label_count=2 if told_by == "key" else None)
    assert read.features.toarray().tolist() == [[1, 0, 1, 0], [0, 0, 1, 0], [0, 2.5, 0, 1]]
    assert read.labels.toarray().tolist() == [[1, 0], [0, 1], [1, 1]]
    assert read.layout.label_names == ["sport", "=art"]
    backwards = "@relation new\n" + "".join(f"@attribute {each}\n" for each in ATTRIBUTES[2::-1]) + "@data\nb,2.5,0"
    new = read_sparse(write(backwards, "new.arff"), read.layout)
    assert (new.features.toarray().tolist(), new.labels.shape, new.labels.nnz) == ([[0, 2.5, 0, 1]], (1, 2), 0)


@pytest.mark.draws
def test_a_run_on_arff_predicts_its_labels_by_name(write, tmp_path):
    path = write(MULAN + SPARSE_ROWS * 10, "tags.arff")
    run = gossiplab.run(
        algorithm="ppdsparse", data={"path": path, "labels": 2}, topology={"nodes": 2}, out=tmp_path / "r"
    )
    assert list(run.predict(path, top=1)["label_1"][:2]) == ["sport", "=art"]


@pytest.mark.parametrize("form", ["xlsx", "parquet", "keel", "mulan"])
def test_damage_is_read_or_refused_by_name(load, write, tmp_path, form):
    path, stream, refusals = tmp_path / f"t.{form}", random.Random(0), []
    if form in ("xlsx", "parquet"):
        (TABLE.to_excel if form == "xlsx" else TABLE.to_parquet)(path)
    whole = path.read_bytes() if path.exists() else (KEEL if form == "keel" else MULAN + SPARSE_ROWS).encode()
    for case in range(20 if path.exists() else 150):
        at, piece = stream.randrange(len(whole)), bytes([stream.choice(b"\0\xff{},'\" \n@%?\\9")])
        path.write_bytes(whole[:at] + (piece + whole[at + 1 :] if case % 4 else b""))
        try:
            read_sparse(path, label_count=2) if form == "mulan" else load(path=path)
        except InputError as error:
            refusals.append(str(error))
    assert refusals
    assert [message for message in refusals if path.name not in message] == []
