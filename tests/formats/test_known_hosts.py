import subprocess

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from nodeproof.formats.known_hosts import Entry, KnownHosts

KEY = "AAAAC3NzaC1lZDI1NTE5AAAAI" + "A" * 43
HOSTS = ["cn01", "cn02", "cn1", "head", "[cn01]:2222", "10.0.0.1"]
patterns = st.builds(
    str.__add__,
    st.sampled_from(["", "", "", "!"]),
    st.sampled_from([*HOSTS, "CN01", "cn0?", "cn*", "*", "*1", "c**1", "[cn0?]:*", "10.0.0.*", "10x0.0.1", "cn0"]),
)
lines = st.builds(
    "{0}{1}{2}{3}ssh-ed25519{3}{4}{5}".format,
    st.sampled_from(["", "", " ", "\t", "#"]),
    st.sampled_from(["", "", "@revoked ", "@cert-authority ", "@unheard-of "]),
    st.lists(patterns, min_size=1, max_size=3).map(",".join),
    st.sampled_from([" ", "  ", "\t"]),
    st.sampled_from([KEY, KEY[:-1] + "B", KEY[:-1] + "C"]),
    st.sampled_from(["", " a comment", "\r"]),
)


def as_openssh_reads(file, host):
    found = subprocess.run(["ssh-keygen", "-F", host, "-f", file], capture_output=True, text=True).stdout
    rows = [line.split() for line in found.splitlines() if line and not line.startswith("#")]
    return {Entry(row[0], *row[2:4]) if row[0].startswith("@") else Entry("", *row[1:3]) for row in rows}


@settings(max_examples=150)
@given(st.lists(lines, max_size=6), st.sampled_from(HOSTS))
def test_the_entries_are_those_that_openssh_finds(tmp_path_factory, lines, host):
    file = tmp_path_factory.getbasetemp() / "known_hosts"
    file.write_text(text := "\n".join(lines) + "\n")
    assert KnownHosts(text).entries_for(host) == as_openssh_reads(file, host)


@pytest.mark.parametrize("host", ["cn01", "[cn01]:2222"])
def test_hashed_names(tmp_path, host):
    file = tmp_path / "known_hosts"
    file.write_text(f"{host} ssh-ed25519 {KEY}\ncn02 ssh-ed25519 {KEY[:-1]}B\n")
    subprocess.run(["ssh-keygen", "-H", "-f", file], check=True, capture_output=True)
    assert "cn0" not in file.read_text()
    known = KnownHosts(file.read_text())
    assert (known.entries_for(host), known.entries_for("cn03")) == ({Entry("", "ssh-ed25519", KEY)}, set())


@given(st.text())
def test_other_text_trusts_nobody(text):
    assert KnownHosts(text).entries_for("a-host-that-no-example-names") == set()
