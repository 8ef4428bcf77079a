import csv
import gzip
import io

import numpy as np
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from netsim.errors import InputError
from runners.data.examples import Categories
from runners.data.formats import read_source
from runners.data.layout import ReadOptions

PLAIN = "age,income,city,y\n34,1250.5,Zürich,0\n41,-3.25,Oslo,1\n29,,Zürich,0\n55,7,Oslo,0\n"
HEADER, BODY = PLAIN.split("\n", 1)
COLUMNS = [[34, 41, 29, 55], [1250.5, -3.25, None, 7], ["zürich", "oslo", "zürich", "oslo"]]
SEMICOLONS = PLAIN.replace(",", ";")
reuses_files = settings(max_examples=100, suppress_health_check=[HealthCheck.function_scoped_fixture])


def values(column):
    if isinstance(column, Categories):
        return [None if code < 0 else column.names[code] for code in column.codes]
    return [None if np.isnan(value) else value for value in column]


@pytest.fixture
def read(write):
    def read_columns(content, **hints):
        source = read_source(write(content), ReadOptions(**hints))
        columns = {name: values(column) for name, column in source.train.features.columns.items()}
        return columns, values(source.train.classes), " | ".join(source.notes)

    return read_columns


SPELLINGS = {
    "plain": PLAIN,
    "no header": BODY,
    "windows": PLAIN.replace("\n", "\r\n").encode("cp1252"),
    "old mac": PLAIN.replace("\n", "\r"),
    "byte order mark": PLAIN.encode("utf-8-sig"),
    "utf-16": PLAIN.encode("utf-16"),
    "utf-16 without a mark": PLAIN.encode("utf-16-le"),
    "decomposed accents": PLAIN.replace("ü", "u\u0308", 1),
    "gzip": gzip.compress(PLAIN.encode()),
    "tabs": PLAIN.replace(",", "\t"),
    "bars": PLAIN.replace(",", "|"),
    "aligned with spaces": PLAIN.replace(",,", ",NA,").replace(",", "   "),
    "space after commas": PLAIN.replace(",", ", "),
    "decimal comma": SEMICOLONS.replace(".", ","),
    "decimal comma, no header": BODY.replace(",", ";").replace(".", ","),
    "thousands points": SEMICOLONS.replace(".", ",").replace("1250", "1.250"),
    "thousands commas and currency": PLAIN.replace("1250.5", '"$1,250.50"').replace("-3.25", "($3.25)"),
    "typographic minus": PLAIN.replace("-", "\N{MINUS SIGN}"),
    "question mark": PLAIN.replace(",,", ", ? ,"),
    "trailing separators": PLAIN.replace("\n", ",\n"),
    "trailing separators on rows only": HEADER + "\n" + BODY.replace("\n", ",\n"),
    "blank rows": PLAIN.replace("1\n", "1\n\n  \n,,,\n") + ",,,\n",
    "title": "Report\n\n" + PLAIN,
    "padded title, no header": "Report,,,\n,,,\n" + BODY,
    "export details": "Exported,2024-01-05\n# by hand, twice\n" + PLAIN,
    "separator line": "sep=;\n" + SEMICOLONS,
    "code fence": "```csv\n" + PLAIN + "```\n",
    "header as a comment": "# " + PLAIN,
    "header of numbers from zero": "0,1,2,3\n" + BODY,
    "row of dashes": HEADER + "\n-,-,,-\n" + BODY,
    "repeated header": PLAIN.replace("1\n", f"1\n{HEADER}\n"),
    "totals": PLAIN + "Total,1254.25,,1\n",
    "row without a label": PLAIN + "1,2,Oslo,\n",
    "labels in other spellings": PLAIN.replace(",1\n", ",+1\n").replace("ich,0", "ich,'0.0'"),
    "row numbers without a name": HEADER + "".join(f"\n{n},{row}" for n, row in enumerate(BODY.splitlines(), 1)),
    "index column": "".join(f"{n or ''},{line}\n" for n, line in enumerate(PLAIN.splitlines())),
}


@pytest.mark.parametrize("spelling", SPELLINGS)
def test_every_spelling_gives_the_same_table(read, spelling):
    columns, labels, _ = read(SPELLINGS[spelling])
    assert list(columns.values()) == COLUMNS
    assert labels == ["0", "1", "0", "0"]


FAULTS = {
    "short row": (PLAIN.replace("41,", ""), r"line 3: this row has 3 fields where the others have 4"),
    "long row": (PLAIN.replace("55,", "55,1,"), r"line 5: this row has 5 fields"),
    "short first row": (BODY.replace("34,", ""), r"line 1: this row has 3 fields"),
    "short header": (PLAIN.replace("age,", ""), r"line 1: the header has 3 fields, but the rows have 4"),
    "stray text": (PLAIN.replace("29", "old"), r"line 4, column 'age': 'old' is not a number.*data.categorical"),
    "after a quoted line break": (
        PLAIN.replace("Oslo", '"Os\nlo"', 1).replace("\n55", "\n\nx"),
        r"line 7, column 'age': 'x'",
    ),
    "stray text or header": (BODY.replace("34", "old"), r"line 1: cannot tell.*data.header"),
    "stray text above text labels": ("x,a\n1,b\n2,a\n3,b\n", r"line 1: cannot tell"),
    "units": (HEADER + "\nyears,EUR,,\n" + BODY, r"line 2, column 'age': 'years'"),
    "infinity": (PLAIN.replace("-3.25", "-inf"), r"line 3, column 'income': '-inf' is not finite"),
    "a footnote's mark": (PLAIN.replace("41", "41\N{SUPERSCRIPT ONE}"), r"line 3, column 'age': '41.' is not a number"),
    "damaged archive": (gzip.compress(PLAIN.encode())[:-8] + bytes(8), "the archive is damaged"),
    "7-Zip": (b"7z\xbc\xaf", "7-Zip"),
    "open quote": (PLAIN.replace("41", '"41'), r"line 3: cannot split"),
    "thousands or fraction": ("a;y\n1,250;0\n3;1\n", r"line 2: '1,250' may be.*data.decimal"),
    "both decimal marks": ("a;y\n1,5;0\n2,5;1\n3.5;0\n", r"line 4.*'3.5'.*decimal mark is ','"),
    "empty": ("\n\n", "is empty"),
    "header only": (HEADER, "no rows"),
    "one column": ("1\n2\n", "found one column"),
    "spreadsheet": (b"PK\x03\x04" + bytes(30), "save it as CSV"),
    "pickle": (b"\x80\x04\x95", "pickle"),
    "web page": ("<!DOCTYPE html><p>Not found", "web page"),
    "binary": (bytes(range(1, 256)), "is not text"),
}


@pytest.mark.parametrize("fault", FAULTS)
def test_a_fault_is_named_with_its_place(read, fault):
    content, message = FAULTS[fault]
    with pytest.raises(InputError, match=f"data.csv.*{message}"):
        read(content)


@pytest.mark.parametrize(
    ("hints", "message"),
    [
        ({"label": "cty"}, "data.label.*no column 'cty'; its columns are age, income, city, y; did you mean"),
        ({"label": 9}, "has 4 columns"),
        ({"ignore": ["zip"]}, "data.ignore.*no column 'zip'"),
        ({"silo": "y"}, "is also the label"),
        ({"silo": "income"}, "line 4: the silo column 'income' is empty"),
        ({"ignore": [1, 2, 3]}, "no column left"),
    ],
)
def test_a_wrong_column_key_is_named(read, hints, message):
    with pytest.raises(InputError, match=message):
        read(PLAIN, **hints)


def test_keys_settle_what_is_ambiguous(read):
    assert read("a;y\n1,250;0\n3;1\n", decimal=",")[0] == {"a": [1.25, 3]}
    assert read("a;y\n1,250;0\n3;1\n", decimal=".")[0] == {"a": [1250, 3]}
    assert read("2019,y\n5,0\n6,1\n", header=True)[0] == {"2019": [5, 6]}
    assert read("a,y\n-999.0,0\nlost,1\n2,0\n3,0\ninf,0\n", missing=["-999", "Lost", "inf"])[0] == {
        "a": [None, None, 2, 3, None]
    }
    columns, labels, _ = read(PLAIN, label=" CITY", ignore=[2], categorical=["age"])
    assert columns == {"age": ["34", "41", "29", "55"], "y": [0, 1, 0, 0]}
    assert labels == COLUMNS[2]


def test_columns_get_the_kind_that_they_are_meant_as(read):
    rows = [
        f"{n},{7 * n % 31},{n % 3},{['12345678', '00000042', '68fd1e64'][n % 3]},{['0', '1', '3+'][n % 3]},"
        f"name {n},2024-01-{n + 1:02},,{n % 2 == 0},{n * n},{n % 2}"
        for n in range(30)
    ]
    columns, _, notes = read("\n".join(["row,UserID,shop_id,hash,kids,name,day,void,ok,paid,y", *rows]))
    assert {name: column[2] for name, column in columns.items()} == {
        "shop_id": "2",
        "hash": "68fd1e64",
        "kids": "3+",
        "ok": "true",
        "paid": 4,
    }
    for note in ("identifiers: row, UserID", "hardly repeats: name", "them): day", "empty: void"):
        assert note in notes


def test_a_header_is_recognised_without_any_number(read):
    rows = "red,round,yes\nblue,flat,no\nred,flat,yes\n"
    assert list(read("colour,shape,y\n" + rows)[0]) == ["colour", "shape"]
    assert read(rows)[0]["1"] == ["red", "blue", "red"]


def test_addresses_are_not_numbers_with_thousands_points(read):
    assert read("ip,y\n" + "192.168.100.200,1\n" * 3)[0] == {"ip": ["192.168.100.200"] * 3}


@pytest.mark.parametrize(("first", "rows"), [("0,1,2", 12), ("0,1,y", 12), ("0,1,1", 13)])
def test_a_short_count_from_zero_is_a_header_unless_it_ends_in_a_label(read, first, rows):
    assert len(read(first + "\n" + "5,3,0\n2,7,1\n" * 6)[1]) == rows


def test_quotes_are_text_in_a_database_dump(read):
    assert read('1\t"big" one\t0\n2\tsmall\t1\n3\tsmall\t1\n')[0]["1"] == [1, 2, 3]
    assert read('1\t"big\t0\n2\tsmall\t1\n3\t7"\t1\n4\tsmall\t0\n')[0]["1"] == [1, 2, 3, 4]


def test_a_legacy_encoding_is_recognised(read):
    text = "\n".join(["город,x,ответ", *["Москва большая,1,хорошо", "Новосибирск,2,плохо"] * 9])
    assert read(text.encode("cp1251"), label="ответ")[1][:2] == ["хорошо", "плохо"]


def test_a_given_encoding_holds_for_later_files_unless_they_are_unicode(load, write):
    text = "x,city,y\n" + "1,Łódź,0\n2,Gdańsk,1\n" * 4
    dataset = load(path=write(text.encode("cp1250")), encoding="cp1250")
    assert not any("UTF-8" in note for note in dataset.notes)
    for encoding in "cp1250", "utf-8", "utf-16":
        later = read_source(write(text.encode(encoding)), ReadOptions(like=dataset.preprocessing.layout))
        assert values(later.train.features.columns["city"])[:2] == ["łódź", "gdańsk"]


def test_a_first_row_of_0_and_1_is_judged_by_the_rows_below_and_never_takes_its_likes_along(read):
    assert len(read("0,1\n" + "0.5,0\n2.0,1\n" * 6)[1]) == 12
    _, labels, notes = read("0,1\n" + "0,1\n2,0\n" * 6)
    assert len(labels) == 13
    assert "line 1 is read as data" in notes
    assert len(read("0,1\n" + "0,1\n2,0\n" * 6, header=True)[1]) == 12


@pytest.mark.parametrize("content", ["x\tat\n1\t12:30\n2\t9:05\n", "a\t12:30\t13:45\t1\nb\t9:05\t9:50\t0\n"])
def test_times_of_day_do_not_make_a_table_libsvm(write, content):
    assert read_source(write(content), ReadOptions(header=content[0] == "x")).layout.kind == "table"


def test_libsvm_is_not_taken_for_a_table(write):
    assert read_source(write("1 1:23 2:45\n0 1:10\n"), ReadOptions()).layout.kind == "libsvm"
    assert read_source(write("1 1:2\n0 1:3\n".encode("utf-32")), ReadOptions()).layout.kind == "libsvm"
    with pytest.raises(InputError, match="line 1: cannot read '1:0,5'"):
        read_source(write("1 1:0,5 2:0,3\n0 1:0,1 2:0,7\n"), ReadOptions())


def test_labels_that_differ_only_in_case_draw_a_note(read):
    assert "such as 'a' and 'A', are one class" in read("x,y\n1,a\n2,A\n3,b\n")[2]


def test_a_long_text_is_read(read):
    assert read(PLAIN.replace("Oslo", "o" * 200_000))[0]["age"] == COLUMNS[0]


@reuses_files
@given(
    rows=st.lists(
        st.tuples(st.floats(-1e12, 1e12), st.sampled_from(["a,b", 'x "y" z', "p;q", "two\nlines", "t\tu"])),
        min_size=1,
        max_size=12,
    ),
    separator=st.sampled_from(",;\t|"),
    quoting=st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL, csv.QUOTE_NONNUMERIC]),
)
def test_what_the_csv_module_writes_is_read_back(read, rows, separator, quoting):
    text = io.StringIO()
    csv.writer(text, delimiter=separator, quoting=quoting).writerows([("x", "text", "y"), *((*r, 1) for r in rows)])
    columns, labels, _ = read(text.getvalue(), decimal=".")
    assert columns["x"] == pytest.approx([number for number, _ in rows], rel=1e-12)
    assert columns["text"] == [" ".join(word.split()) for _, word in rows]
    assert len(labels) == len(rows)


@reuses_files
@given(st.lists(st.tuples(st.integers(0, len(PLAIN)), st.sampled_from([*',;\t"\n #-.e0x\0', ""])), max_size=6))
def test_damage_never_ends_in_a_traceback(load, write, edits):
    text = PLAIN
    for place, character in edits:
        text = text[:place] + character + text[place + 1 :]
    try:
        dataset = load(path=write(text))
    except InputError:
        return
    assert np.isfinite(dataset.train.features).all()


def test_columns_joined_by_a_comma_are_shown_as_a_list(write):
    with pytest.raises(InputError, match=r'data\.ignore=\["age", "city"\]'):
        read_source(write(PLAIN), ReadOptions(ignore=["age,city"]))


def test_numbers_that_differ_only_in_their_spelling_draw_a_note(read):
    notes = read("version,y\n2.1,1.1\n2.10,1.10\n3,2\n", categorical=["version"])[2]
    assert "such as '1.1' and '1.10', are one class" in notes
    assert "such as '2.1' and '2.10', are one category" in notes
    assert "differ only" not in read(PLAIN)[2]


@pytest.mark.parametrize(
    ("training", "later", "right", "doubted"),
    [
        ("a;y\n2,5;0\n1.000;1\n", "a;y\n1.000;0\n", 1000, True),
        ("a;y\n2,5;0\n1.000;1\n", "a,y\n1.250,0\n", 1.25, True),
        ("a;y\n2;0\n3;1\n", "a;y\n1,250;0\n", 1250, True),
        ("a,y\n2.5,0\n3,1\n", "a;y\n1.000;0\n2,5;0\n", 1000, False),
    ],
)
def test_a_later_file_shows_its_own_decimal_mark_or_draws_a_note(write, training, later, right, doubted):
    layout = read_source(write(training), ReadOptions()).layout
    source = read_source(write(later), ReadOptions(like=layout))
    assert source.train.features.columns["a"][0] == right
    assert any("fraction or thousands" in note for note in source.notes) == doubted


def test_a_column_keeps_its_spelling_and_kind_from_one_chunk_to_the_next(read, monkeypatch):
    rows = [f"{n * n % 7},{n % 2 or '00'},{'' if n < 8 else 'ab'[n % 2]},{n % 2}" for n in range(30)]
    text = "\n".join(["a,b,c,y", *rows, *["0.5,many,a,1"] * 4])
    whole = read(text)
    monkeypatch.setattr("runners.data.tables.columns.CHUNK_CELLS", 1)
    monkeypatch.setattr("runners.data.tables.columns.LEAST_CHUNK_ROWS", 4)
    assert read(text) == whole
    assert [column[2] for column in whole[0].values()] == [4, "0", None]
