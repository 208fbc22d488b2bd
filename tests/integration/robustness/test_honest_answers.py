"""What a true agent says is never refused, however odd its node."""

import grp
import json
import os
import time

import pytest

from nodeproof import probe
from nodeproof.agent import probes, rdma_sysfs
from nodeproof.facts import Facts
from nodeproof.facts.probing import ask
from nodeproof.facts.validation import vetted
from nodeproof.transport.answers import value_in
from nodeproof.transport.connector import Connector
from nodeproof.transport.endpoint import Endpoint


def answers_to(*wanted):
    connector = Connector(timeout=600)
    with connector.session(Endpoint("here", local=True), connector.deadline()) as session:
        facts = Facts(session.identity)
        ask(session, facts, wanted, time.monotonic() + 600)
    return [facts.answers[each] for each in wanted]


def printing(value):
    return {"status": 0, "stdout": json.dumps(value), "stderr": ""}


@pytest.mark.lengthy
@pytest.mark.parametrize(("piece", "times", "files"), [(b"0,", 5 << 20, 1), (b"\xff", 12 << 20, 2)])
def test_files_too_large_for_one_answer_cost_only_the_largest(tmp_path, piece, times, files):
    paths = [tmp_path / str(number) for number in range(files + 1)]
    for path in paths:
        path.write_bytes(b"small" if path is paths[-1] else piece * times)
    first, *others = answers_to(*(probe.value(str(path)) for path in paths))
    assert first == {"error": "failed", "detail": "is too large to send"}
    assert [len(each["text"]) for each in others] == [times] * (files - 1) + [5]


def test_a_long_path_that_is_not_utf_8(tmp_path):
    directory = tmp_path.joinpath(*["\udcff" * 255] * 14)
    directory.mkdir(parents=True)
    (file := directory / "\udce9\n").write_bytes(b"\0\xed\xa0\x80")
    (answer,) = answers_to(probe.read(str(file)))
    assert (answer["target"], os.fsencode(answer["text"])) == (str(file), b"\0\xed\xa0\x80")


def test_a_group_with_the_longest_name_of_a_directory_service(tmp_path, monkeypatch):
    name = "g" * 256 + "@example.org"
    monkeypatch.setattr(grp, "getgrgid", lambda number: (name,))
    arguments = {"probes": [["one", "stat", str(tmp_path)]], "timeout": 600}
    line = json.dumps({"value": probes.answer_all(**arguments)}).encode()
    assert value_in(line, "probes.answer_all", arguments)[0]["group"] == name


def test_a_card_in_switchdev_mode_has_a_port_for_each_function(tmp_path):
    for number in (1, 256, 1025):
        (tmp_path / f"infiniband/mlx5_0/ports/{number}").mkdir(parents=True)
    answer = printing(rdma_sysfs.devices(tmp_path))
    assert "1025" in answer["stdout"]
    assert vetted(probe.script("rdma_sysfs", "devices"), answer) == answer


@pytest.mark.parametrize(("links", "believed"), [([{}, {"ifname": "lo"}], True), ([{}], False), ([], False)])
def test_ip_may_print_empty_entries_but_every_node_has_an_interface(links, believed):
    answer = printing(links)
    assert (vetted(probe.run("ip", "-json", "address"), answer) == answer) is believed


def test_an_answer_that_does_not_fit_is_refused_by_the_name_of_its_member():
    line = json.dumps({"value": {"status": "0", "stdout": "", "stderr": ""}}).encode()
    with pytest.raises(ValueError, match=r"not what processes\.run returns: status: "):
        value_in(line, "processes.run", {})
