import shlex

from nodeproof.history.store import history_of
from nodeproof.resources import snapshot


def test_the_kernel_parameters_are_those_that_sysctl_lists_and_older_runs_compare_with_them(admin, lab):
    lab.run("cn01", "ip link add with.dot type bridge")
    admin.declare("{}", "cn01").check()
    facts = history_of(admin.site, None).load(with_facts=True).facts["cn01"]
    read = snapshot.subjects(facts)["kernel parameters"]
    assert "net.ipv4.conf.with/dot.forwarding = " in read
    assert "fastopen_key" not in read

    older = snapshot._PARAMETERS_IN_OLDER_RUNS
    listed = lab.run("cn01", shlex.join(older[1])).stdout
    del facts.answers[snapshot._PARAMETERS]
    facts.answers[older] = {"status": 0, "stdout": listed, "stderr": ""}
    assert snapshot.subjects(facts)["kernel parameters"].splitlines() == read.splitlines()
