"""Your own tests go here. `host` is testinfra's, for each node in turn; `node` has its name, role and variables."""

import pytest


def test_tmp_is_open_to_every_job(host):
    assert host.file("/tmp").mode == 0o1777


@pytest.mark.hosts("compute")
def test_no_file_stops_logins(host):
    assert not host.file("/etc/nologin").exists
