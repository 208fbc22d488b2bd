"""A change of mode, owner or group alone."""

import hashlib
import json

import pytest

from nodeproof.apply import plan_file
from support.admin import Admin

CAPABILITY = """python3 -c 'import os, struct, sys
if sys.argv[2:]:
    os.setxattr(sys.argv[1], "security.capability", struct.pack("<5I", 0x2000001, 1 << 13, 0, 0, 0))
print([os.getxattr(sys.argv[1], name).hex() for name in os.listxattr(sys.argv[1])])'"""


@pytest.fixture(scope="module")
def lab(start_module_lab):
    return start_module_lab()


@pytest.fixture
def on_node(lab):
    lab.run("cn01", "rm -rf /srv/f /var/lib/nodeproof; mkdir /srv/f")
    return lambda script, stdin="": lab.run("cn01", f"set -e; cd /srv/f; {script}", stdin).stdout


@pytest.fixture
def wanting(lab, on_node, tmp_path):
    return lambda files: Admin(tmp_path / "site", lab.inventory).declare(f"files: {{{files}}}", "cn01")


def test_a_growing_log_a_huge_file_and_a_capability_are_changed_and_restored_in_place(on_node, wanting, tmp_path):
    on_node("echo first-line >log; ln log twin; truncate -s 1G huge; printf x >tool; chmod 4755 tool")
    capability = on_node(f"{CAPABILITY} tool set")
    inodes, settings = "stat -c '%i %h' log huge tool", "stat -c '%a %U %G' twin huge tool"
    before = on_node(f"{inodes}; {settings}")
    admin = wanting(
        "/srv/f/log: {mode: 640, group: slurm}, /srv/f/huge: {mode: 600},"
        "/srv/f/tool: {content: x, owner: alice, mode: 2750}"
    )
    admin.plan("-o", tmp_path / "plan")
    on_node("echo second >>log")
    applied = admin.apply("--plan", tmp_path / "plan")
    assert (applied.status, [change.state for change in applied.changes]) == (0, ["done"] * 3)
    assert on_node(settings) == "640 root slurm\n600 root root\n2750 alice root\n"
    assert before.startswith(on_node(inodes)) and on_node(f"{CAPABILITY} tool") == capability != "[]\n"
    assert "first-line" not in on_node("cat /var/lib/nodeproof/journal/*/*")
    on_node("echo third >>log")
    assert admin.run("rollback --yes").status == 0
    assert (on_node(f"{inodes}; {settings}"), on_node(f"{CAPABILITY} tool")) == (before, capability)
    assert on_node("cat log") == "first-line\nsecond\nthird\n"


@pytest.mark.slow
@pytest.mark.parametrize(
    ("later", "forced"),
    [("chmod 660 log", (0, "644")), ("rm log; ln -s other log", (1, "600")), ("rm log", (1, "gone"))],
)
def test_a_later_mode_blocks_a_rollback_and_no_symlink_is_followed(on_node, wanting, later, forced):
    on_node("touch log other; chmod 600 other")
    admin = wanting("/srv/f/log: {mode: 640}")
    admin.apply()
    on_node(later)
    assert "/srv/f/log was changed after" in admin.run("rollback --yes").json["refusals"][0]
    assert (admin.run("rollback --yes --force").status, on_node("stat -Lc %a log || echo gone").strip()) == forced


@pytest.mark.slow
@pytest.mark.parametrize("more", ["", "later\n"])
def test_an_older_journal_which_has_the_content_is_rolled_back_in_place(on_node, wanting, more):
    on_node("echo first >log")
    admin = wanting("/srv/f/log: {mode: 600}")
    admin.apply()
    entry, digest = json.loads(on_node("cat /var/lib/nodeproof/journal/*/*")), hashlib.sha256(b"first\n").hexdigest()
    entry["before"] = {"path": "/srv/f/log", "content": "first\n", "link": None, "link_owner": [0, 0]}
    entry["before"] |= {"mode": 0o644, "uid": 0, "gid": 0, "xattrs": {}}
    entry["change"] |= {"before": digest, "digest": digest}
    entry["after"] = {"files": {"/srv/f/log": [digest, 0o600, 0, 0]}}
    on_node("tee /var/lib/nodeproof/journal/*/*", json.dumps(entry))
    inode = on_node("cat >>log; stat -c %i log", more)
    assert admin.run("rollback --yes").status == 0
    assert on_node("stat -c %a log; stat -c %i log; cat log") == f"644\n{inode}first\n{more}"


@pytest.mark.slow
def test_an_older_saved_plan_which_sealed_the_content_is_applied(on_node, wanting, tmp_path):
    on_node("echo first >log")
    admin = wanting("/srv/f/log: {mode: 600}")
    digest = hashlib.sha256(b"first\n").hexdigest()
    data = json.dumps(["file", "/srv/f/log", digest, None, False, 0o600, *[None] * 6, [], None, "live"]).encode()
    seal = hashlib.pbkdf2_hmac("sha256", data, b"files./srv/f/log", 1).hex()[:20]
    plan = plan_file.as_saved([], [], [], [], False) | {"nodes": [{"hosts": ["cn01"], "seals": [seal]}]}
    (tmp_path / "plan").write_text(json.dumps({"plan": plan}))
    assert (admin.apply("--plan", tmp_path / "plan").status, on_node("stat -c %a log")) == (0, "600\n")


@pytest.mark.slow
def test_a_hard_link_in_a_users_directory_is_not_handed_over(on_node, wanting):
    on_node("touch roots; mkdir home; chown alice home; ln roots home/notes")
    applied = wanting("/srv/f/home/notes: {owner: alice}").apply()
    assert "is a hard link in a directory where another user" in applied.changes[0].error
    assert (applied.status, on_node("stat -c %U roots")) == (1, "root\n")


@pytest.mark.slow
def test_hard_links_share_a_mode_and_new_content_parts_them(on_node, wanting):
    on_node("printf old >one; ln one two")
    planned = wanting("/srv/f/one: {mode: 600}, /srv/f/two: {mode: 640}").plan()
    assert planned.changes == []
    assert "one file" in planned.result("files./srv/f/one").message
    wanting("/srv/f/one: {content: new}").fix()
    assert on_node("cat one two") == "newold"


@pytest.mark.slow
def test_the_mode_of_a_directory_is_not_judged(wanting):
    assert "is a directory" in wanting("/srv/f: {mode: 755}").check().result("files").message
