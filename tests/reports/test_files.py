import os
import resource
import subprocess
import sys
from pathlib import Path

import pytest

from nodeproof.reports.files import write_atomically
from support.lab_owner import ENVIRONMENT

WRITE = "import sys, pathlib, nodeproof.reports.files as f; f.write_atomically(pathlib.Path(sys.argv[1]), 'new' * 9)"


def write_in_a_process(path, **how):
    return subprocess.run([sys.executable, "-B", "-c", WRITE, path], env=ENVIRONMENT, stderr=subprocess.PIPE, **how)


@pytest.fixture
def old(tmp_path):
    (tmp_path / "report").write_text("old")
    return tmp_path / "report"


def test_a_reader_keeps_the_old_file_and_the_mode_stays(old):
    old.chmod(0o640)
    with old.open() as reader:
        write_atomically(old, "new")
        assert (reader.read(), old.read_text(), old.stat().st_mode & 0o777) == ("old", "new", 0o640)
    assert list(old.parent.iterdir()) == [old]


def test_a_write_that_fails_halfway_loses_nothing(old):
    failed = write_in_a_process(old, preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (10, 10)))
    assert b"File too large" in failed.stderr
    assert (old.read_text(), list(old.parent.iterdir())) == ("old", [old])


@pytest.mark.parametrize(("name", "mode"), [("nodeproof.prom", 0o644), ("plan.json", 0o600)])
def test_only_metrics_are_more_readable_than_the_umask(tmp_path, name, mode):
    write_in_a_process(tmp_path / name, umask=0o077, check=True)
    assert (tmp_path / name).stat().st_mode & 0o777 == mode


def test_a_link_stays_and_its_target_is_replaced(old):
    (link := old.with_name("latest")).symlink_to(old.name)
    with old.open() as reader:
        write_atomically(link, "new")
        assert (link.readlink(), reader.read(), old.read_text()) == (Path(old.name), "old", "new")


def test_a_loop_of_links_is_an_error(tmp_path):
    (tmp_path / "loop").symlink_to("loop")
    with pytest.raises(OSError, match="symbolic links"):
        write_atomically(tmp_path / "loop", "new")


def test_a_pipe_is_written_through(tmp_path):
    os.mkfifo(pipe := tmp_path / "pipe")
    with open(os.open(pipe, os.O_RDONLY | os.O_NONBLOCK)) as reader:
        write_atomically(pipe, "new")
        assert (reader.read(), pipe.is_fifo()) == ("new", True)


def test_standard_output_is_written_through_even_to_a_log(old):
    assert write_in_a_process("/dev/stdout", stdout=subprocess.PIPE).stdout == b"new" * 9
    with old.open("a") as log:
        write_in_a_process("/dev/stdout", stdout=log, check=True)
    assert old.read_text() == "old" + "new" * 9
