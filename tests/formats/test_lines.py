import pytest
from hypothesis import given
from hypothesis import strategies as st

from nodeproof.formats import FormatError
from nodeproof.formats.lines import append_line, comment_out, put_line, split_lines

TEXT = st.text("ab=# \n\r\x0c\u2028", max_size=30)


def is_a(line):
    return line.startswith("a")


@given(TEXT)
def test_only_a_newline_ends_a_line(text):
    assert "".join(split_lines(text)) == text
    assert [line.removesuffix("\n") for line in split_lines(text + "\n")] == text.split("\n")


@given(TEXT)
def test_appending_keeps_the_text_and_adds_one_line(text):
    edited = append_line(text, "new")
    assert edited.startswith(text)
    assert split_lines(edited)[len(split_lines(text)) :] == ["new\n"]


@given(TEXT)
def test_commenting_out_touches_only_the_unwanted_lines(text):
    for before, after in zip(split_lines(text), split_lines(comment_out(text, is_a)), strict=True):
        assert (after.startswith("#") and after.endswith(before)) if is_a(before) else after == before


@given(TEXT)
def test_putting_a_line_touches_only_its_setting(text):
    def others(text):
        return [line.removesuffix("\n") for line in split_lines(text) if not is_a(line)]

    edited = put_line(text, is_a, "a=1")
    assert set(filter(is_a, split_lines(edited))) == {"a=1\n"}
    assert others(edited) == others(text)
    assert put_line(edited, is_a, "a=1") == edited


def test_two_lines_cannot_be_put_as_one():
    with pytest.raises(FormatError):
        put_line("", is_a, "a=1\nb=2")
