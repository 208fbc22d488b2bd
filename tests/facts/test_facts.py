"""Facts on their way between processes, and shared between nodes."""

import pickle

from nodeproof import probe
from nodeproof.facts import Facts, Pool

HOSTS, NAME = probe.read_all("/etc/hosts*"), probe.run("hostname", env={"LC_ALL": "C"})


def facts_of(name):
    matches = {"/etc/hosts.z": {"text": "caf\udce9"}, "/etc/hosts.a": {"text": ""}}
    facts = Facts({"hostname": name}, {HOSTS: {"matches": matches}, NAME: {"status": 0, "stdout": name, "stderr": ""}})
    facts.private.add(NAME)
    return facts


def test_pooled_facts_share_what_is_equal_and_lose_nothing():
    pool = Pool()
    one, two = (pool.unpacked(pickle.loads(pickle.dumps(facts_of(name).packed()))) for name in ("cn1", "cn2"))
    assert one.answers[HOSTS] is two.answers[HOSTS]
    assert (one.stdout(NAME), two.stdout(NAME)) == ("cn1", "cn2")
    assert repr(vars(two)) == repr(vars(facts_of("cn2")))
