"""The JSON Schemas against the product's own verdicts, and the role reference."""

import json
import re
from functools import cache

import pytest
import yaml
from jsonschema import Draft7Validator

from nodeproof.reference import pages, role_keys
from support.admin import Admin, nodeproof
from support.needs import CHECKOUT

OWN_KIND = '''
from typing import Literal
from nodeproof.resources.kind import Kind
from nodeproof.resources.schema import Schema

class Spec(Schema):
    name: Literal["performance", "powersave"]
    """The governor of every CPU."""
    fallback: "Spec | None" = None

class Governor(Kind):
    """CPU frequency governors."""
    key = "governor"
    schema = Spec
'''


@cache
def validator(file, *options):
    schema = json.loads(nodeproof("schema", file, *options).stdout)
    Draft7Validator.check_schema(schema)
    return Draft7Validator(schema)


def errors(file, text, *options):
    """Through JSON, since an editor has only text for keys and dates."""
    document = json.loads(json.dumps(yaml.safe_load(text), default=str))
    return [error.message for error in validator(file, *options).iter_errors(document)]


def lints(tmp_path, role):
    admin = Admin(tmp_path).declare(role, vars={"n": 8, "key": "count", "word": "up", "nothing": None})
    return admin.text("lint").status != 2


def blocks_in_the_manual():
    for page in [CHECKOUT / "README.md", *sorted(CHECKOUT.glob("docs/**/*.md"))]:
        for block in re.findall(r"(?ms)^```yaml\n(.*?)^```", page.read_text()):
            yield page.name, block


def test_the_example_site_and_the_manuals_files_are_accepted():
    files = [(kind, path.read_text()) for kind in ("role", "playbook") for path in CHECKOUT.glob(f"{kind}s/*.yml")]
    for page, block in blocks_in_the_manual():
        document = yaml.load(block, yaml.BaseLoader)
        if isinstance(document, list):
            files += [("waivers" if "check" in document[0] else "playbook", block)] * ("hosts" in document[0])
        elif set(document) & set(validator("role").schema["properties"]):
            files.append(("role", block))
        elif page == "nightly.md":
            files.append(("settings", block))
    assert {kind for kind, _ in files} == {"role", "playbook", "waivers", "settings"}
    assert len(files) > 25
    assert [(text, said) for kind, text in files if (said := errors(kind, text))] == []


@pytest.mark.parametrize(
    "role",
    [
        "{}",
        "gpu:\nnccl: null\nlimits: {nofile: null}",
        'gpu: {count: "{{ n }}", "{{ key }}_home": null, mig: "{{ nothing }}"}\nslurm: "{{ nothing }}"',
        'gpu: {count: "8", driver: 550.90, cuda: 12.10, ecc: "YES", mig: 0, model: 100, ignore_xids: [13, [31]]}',
        'network: {interfaces: {0: {state: "{{ word }}"}, ib0: {state: UP}}, cluster_subnet: 10.0.0.0/8}',
        "rdma: {acs: off, gpu_direct: DMA_BUF, devices: {mlx5_0: {link_layer: ib, min_rate_gbps: 2.5}}}",
        "sysctl: {net.ipv4.ip_local_port_range: [2048, 65000], vm.swappiness: 10, net.ipv4.ip_forward: yes}",
        "limits: {memlock: 64G, nofile: 1024, stack: unlimited}",
        "firewall: {allow: {ports: 22}, deny: [{ports: [111, 6379], from: [0.0.0.0/0]}, null]}",
        "packages: {a: present, b: 2.21, c: ['>=1', '<2'], d: {hold: yes}}",
        "files: {/etc/motd: {mode: 0644, owner: 0, content: 5}}",
        "commands: {a: 'true', b: [test, -d, /]}",
        "services: {munge: running}\nmounts: {/: mounted}\nmodules: {a: absent}",
        "vars: {a: {b: [1]}}\ncheck_only: gpu\nwarn_only: [gpu.cuda]\ncritical: null\ntake_over: /etc/*\nextends: []",
        "secrets: {key: {env: KEY}}",
    ],
)
def test_what_the_product_accepts_is_accepted(tmp_path, role):
    assert lints(tmp_path, role)
    assert errors("role", role) == []


@pytest.mark.parametrize(
    ("role", "named"),
    [
        ("gpus: {}", "gpus"),
        ("gpu: {drivr: 550}", "drivr"),
        ("gpu: {count: eight}", "eight"),
        ("gpu: {count: -1}", "-1"),
        ("gpu: {ecc: perhaps}", "perhaps"),
        ("gpu: [8]", "8"),
        ("limits: {memlok: 1}", "memlok"),
        ("rdma: {devices: {mlx5_0: {state: actve}}}", "actve"),
        ("rdma: {devices: {mlx5_0: {rate: 200}}}", "rate"),
        ("firewall: {allow: [{ports: 22, form: 10.0.0.0/8}]}", "form"),
        ("firewall: {allow: [{proto: tcp}]}", "ports"),
        ("packages: {a: {held: true}}", "held"),
        ("slurm: {partitions: {a: {share: shared}}}", "share"),
        ("secrets: {key: {environment: KEY}}", "environment"),
        ("ticket: {}", "ticket"),
    ],
)
def test_a_mistake_is_rejected_by_name(tmp_path, role, named):
    assert not lints(tmp_path, role)
    (said,) = errors("role", role)
    assert named in said


def test_mistakes_in_the_other_files_are_rejected():
    assert errors("playbook", "- {hosts: [a, b], roles: a, serial: [1, 25%], verify: ports, reboot: yes}") == []
    assert "seriel" in errors("playbook", "- {hosts: a, roles: [a], seriel: 1}")[0]
    assert "roles" in errors("playbook", "- hosts: a")[0]
    assert "reason" in errors("waivers", "- {check: gpu, hosts: a, expires: 2030-01-01}")[0]
    assert "keep_day" in errors("settings", "keep_day: 1")[0]
    assert "did you mean 'role'" in nodeproof("schema", "roles").stderr


def test_a_sites_own_kind_is_described(tmp_path):
    assert errors("role", "governor: {name: performance}")
    admin = Admin(tmp_path).declare("governor: {name: performance}")
    admin.write("kinds/governor.py", OWN_KIND)
    assert errors("role", "governor: {name: performance, fallback: {name: powersave}}", "--site", tmp_path) == []
    assert "nme" in errors("role", "governor: {nme: performance}", "--site", tmp_path)[0]
    explained = admin.text("explain", "governor.name").stdout
    assert "CPU frequency governors." in explained
    assert "governor.name: The governor of every CPU." in explained


def test_the_made_pages_are_current():
    stale = [path.name for path, text in pages.made(CHECKOUT / "docs").items() if path.read_text() != text]
    assert stale == [], "run .venv/bin/python scripts/reference.py"


def test_every_key_says_what_it_means():
    plays = validator("playbook").schema["items"]["properties"]
    assert [path for path, key in role_keys.all_keys().items() if not key.get("description")] == []
    assert [name for name, schema in plays.items() if "description" not in schema] == []


def test_the_schema_has_every_key_that_a_role_can_have(tmp_path, monkeypatch):
    monkeypatch.setattr("nodeproof.site.roles.did_you_mean", lambda word, known: f"; {' '.join(known)}")
    known = Admin(tmp_path).declare("zzz: 1").text("lint").stderr.rpartition(";")[2].split()
    assert set(known) - {"ticket"} == set(validator("role").schema["properties"])
