from pathlib import Path

import pytest

from netsim.errors import InputError
from netsim.text_files import decode

PATH = Path("t.csv")


@pytest.mark.parametrize("form", ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "utf-32-be"])
def test_unicode_is_read_without_a_note_whatever_the_key_says(form):
    notes = []
    assert decode(PATH, "город,y\r\n£5,0\r1,1\n".encode(form), "cp1250", notes) == "город,y\n£5,0\n1,1\n"
    assert notes == []


@pytest.mark.parametrize(
    ("encoding", "words", "named"),
    [
        ("cp1252", "£5", "cp1252"),
        ("cp1252", "São Paulo,Größe", "cp1252"),
        ("cp1251", "Новосибирск,хорошо", "1251"),
        ("cp932", "東京,おおさか,さっぽろ市", "932"),
    ],
)
def test_another_encoding_is_named_in_a_note_however_late_it_shows(encoding, words, named):
    text, notes = "BMI,y\n" + "1,0\n" * 100_000 + f"{words}\n" * 9, []
    assert decode(PATH, text.encode(encoding), None, notes) == text
    assert named in notes[0]


def test_text_that_is_not_in_the_given_encoding_is_refused_with_its_line():
    with pytest.raises(InputError, match=r"t\.csv, line 2: not shift_jis text"):
        decode(PATH, b"a\n\x81\n", "shift_jis", [])
