import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from nodeproof.formats import FormatError
from nodeproof.formats.hostlist import expand, fold


@pytest.mark.parametrize(
    ("text", "names"),
    [
        ("cn[08-10]", "cn08 cn09 cn10"),
        ("cn[08:10]", "cn08 cn09 cn10"),
        ("cn[9-10,1],head", "cn9 cn10 cn1 head"),
        ("cn[1:5:2]", "cn1 cn3 cn5"),
        ("cn[:1]", "cn0 cn1"),
        ("r[a:b]n[1-2].x", "ran1.x ran2.x rbn1.x rbn2.x"),
    ],
)
def test_expand(text, names):
    assert expand(text) == names.split()


def test_a_slurm_range_may_outgrow_its_padding():
    assert expand("cn[01-100]")[::99] == ["cn01", "cn100"]


@pytest.mark.parametrize(
    "text", ["cn[1", "cn1]", "cn[]", "cn[3-1]", "cn[c:a]", "cn[01:100]", "cn[a-c]", "cn[1:3:0]", "a[1-999]b[1-999]"]
)
def test_bad_ranges(text):
    with pytest.raises(FormatError):
        expand(text)


def test_fold():
    assert fold(["cn03", "head", "cn01", "cn02", "cn01"]) == "cn[01-03],head"
    assert fold(["192.0.2.1", "192.0.2.2"]) == "192.0.2.1,192.0.2.2"


@settings(max_examples=300)
@given(st.sets(st.from_regex(r"(cn|r[12]-n)[019]{0,3}(\.ib)?", fullmatch=True), max_size=12))
def test_folding_loses_and_invents_no_host(names):
    assert sorted(expand(fold(names))) == sorted(names)


@given(st.text("cn019[]-:,/a", max_size=12))
def test_any_text_expands_or_is_refused(text):
    try:
        names = expand(text)
    except FormatError:
        assert "[" in text or "]" in text
    else:
        assert not set("[],") & set("".join(names))
