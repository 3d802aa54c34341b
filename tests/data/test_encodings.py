"""Text is read rightly in the encodings that editors and spreadsheets save."""

import pytest
from hypothesis import assume, given
from hypothesis import strategies as st

from bnode.data.arrays import DataError
from bnode.data.text import detect_encoding
from tests.data.uploading import Uploaded

WESTERN = bytes(range(0x80, 0x100)).decode("cp1252", errors="ignore")
PLAIN = st.text("abcXYZ0123456789 ,;.-\t\r\n", max_size=80)
ANY_SCRIPT = st.text(st.characters(categories=["L", "N", "P", "S", "Zs"]), max_size=40)
UNICODE = ["utf-8", "utf-8-sig", "utf-16", "utf-32"]


def read_back(text, encoding):
    content = text.encode(encoding)
    return content.decode(detect_encoding(content))


@given(PLAIN, st.sampled_from(WESTERN), PLAIN, st.sampled_from([*UNICODE, "cp1252"]))
def test_a_short_text_with_one_accented_letter_reads_back(before, letter, after, encoding):
    text = f"a,b\n{before}{letter}{after}"
    assert read_back(text, encoding) == text


@given(ANY_SCRIPT, st.sampled_from(UNICODE))
def test_any_script_reads_back_from_unicode(cell, encoding):
    text = f"a,b\n1,{cell}\n"
    assert read_back(text, encoding) == text


@given(st.text(WESTERN + "abc ,", max_size=40))
def test_windows_1252_reads_back_unless_its_bytes_are_utf_8_too(cell):
    text = f"a,b\n1,{cell}\n"
    assume("\ufffd" in text.encode("cp1252").decode(errors="replace"))
    assert read_back(text, "cp1252") == text


@pytest.mark.parametrize("encoding", [*UNICODE, "utf-16-le", "utf-16-be", "cp1252"])
def test_an_accent_in_the_last_row_of_a_long_table_is_read(encoding):
    text = "a,b\n" + f"1,{'x' * 200}\n" * 2000 + "2,café"
    assert Uploaded(text.encode(encoding)).columns()["b"][-1] == "café"


def test_a_byte_that_does_not_fit_the_rest_is_named_with_its_row():
    content = ("a,b\n" + f"1,{'é' * 100}\n" * 2000).encode() + "2,café\n".encode("cp1252")
    with pytest.raises(DataError, match=r"Row 2002 .* option `encoding`"):
        Uploaded(content)


def test_only_a_file_in_windows_1252_is_said_to_be():
    assert "Windows-1252" in Uploaded("a;b\n1;é\n".encode("cp1252")).guesses
    assert "Windows-1252" not in Uploaded(b"Time\tSpecies\n1\tParamecium aurelia\n").guesses
