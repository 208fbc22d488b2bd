"""A file as someone types or pastes it means what the clean one means, or is refused with the cause."""

import json
from datetime import date

import pytest

from nodeproof.formats.intervals import Intervals

VARIABLES = "group_vars/all.yml"
RANGE = "net.ipv4.ip_local_port_range"
TICKET = "causes:\n  memlock-limit:\n    hosts: cn01\n    checks: [limits.memlock]\n"
SITE = {
    "roles/node.yml": "gpu:\n  cuda: 12.10\n  count: '{{ n }}'\nfiles:\n  /a:\n    content: |\n      caf\xe9\n"
    "  /b: {template: b}\n",
    "playbooks/site.yml": "- hosts: all\n  roles: [node]\n  serial: 25%\n",
    VARIABLES: "n: 8\n",
    "templates/b": "{{ n }} \xe9\n",
    "waivers.yml": "- check: gpu.cuda\n  hosts: cn01\n  reason: old\n  expires: 2027-01-31\n",
    "nodeproof.yml": "keep_days: 30\n",
    "tickets/t.yml": TICKET,
}
WAYS_TO_SAVE = {
    "plain": lambda text: text.encode(),
    "bom": lambda text: text.encode("utf-8-sig"),
    "crlf": lambda text: text.replace("\n", "\r\n").encode(),
    "cr": lambda text: text.replace("\n", "\r").encode(),
    "utf-16-le": lambda text: ("\ufeff" + text.replace("\n", "\r\n")).encode("utf-16-le"),
    "utf-16-be": lambda text: ("\ufeff" + text).encode("utf-16-be"),
    "tab after the colon": lambda text: text.replace(": ", ":\t").encode(),
}


def motd(bench, template, variables="{}"):
    role = f"files: {{/etc/motd: {{content: {json.dumps(template)}}}}}"
    return bench.specs(role, {VARIABLES: variables})["files"]["/etc/motd"].text


@pytest.mark.parametrize("suffix", [".yml", ".yaml"])
@pytest.mark.parametrize("way", WAYS_TO_SAVE)
def test_every_file_of_a_site_however_it_was_saved(bench, way, suffix):
    site = bench.load_only({name.replace(".yml", suffix): WAYS_TO_SAVE[way](text) for name, text in SITE.items()})
    target = site.targets["cn01"]
    specs = target.role.specs
    assert (str(specs["gpu"].cuda), specs["gpu"].count) == ("12.10", 8)
    assert [file.text for file in specs["files"].values()] == ["caf\xe9\n", "8 \xe9\n"]
    assert (target.policy.serial, site.settings.keep_days) == (("25%",), 30)
    assert [(waiver.check, waiver.expires) for waiver in site.waivers] == [("gpu.cuda", date(2027, 1, 31))]
    assert [inquiry.name for inquiry in specs["ticket"]] == ["t.memlock-limit"]


@pytest.mark.parametrize("typed", ["L H", "L-H", "L - H", "L\tH", "[L, H]", "L:H", "L,H", "'L H'", "[L-H]"])
def test_a_range(bench, typed):
    typed = typed.replace("L", "2048").replace("H", "65000")
    specs = bench.specs(f"sysctl:\n  {RANGE}: {typed}\nslurm:\n  srun_port_range: {typed}")
    assert specs["sysctl"][RANGE] == "2048 65000"
    assert specs["slurm"].srun_port_range == Intervals.span(2048, 65000)


@pytest.mark.parametrize(
    ("role", "path", "value"),
    [
        ("firewall:\n  deny:\n    ports: 1:1024", "firewall deny 0 ports", Intervals.span(1, 1024)),
        ("firewall: {deny: {ports: [1:1024], proto: UDP}}", "firewall deny 0 proto", "udp"),
        *((f"gpu: {{mig: {word}}}", "gpu mig", True) for word in ("yes", "On", "TRUE", "'yes'", "1")),
        *((f"gpu: {{mig: {word}}}", "gpu mig", False) for word in ("no", "OFF", "False", "'false'", "0")),
        ("sysctl: {net/ipv4/tcp_sack: On}", "sysctl net.ipv4.tcp_sack", "1"),
        ("sysctl: {net.ipv4.tcp_rmem: 1\t2\t3}", "sysctl net.ipv4.tcp_rmem", "1 2 3"),
        ("sysctl: {net.ipv4.tcp_rmem: [1, 2, 3]}", "sysctl net.ipv4.tcp_rmem", "1 2 3"),
        *((f"files: {{/a: {{mode: {mode}}}}}", "files /a mode", 0o644) for mode in ("644", "0644", "'0644'", "0o644")),
        *((f"limits: {{memlock: {size}}}", "limits memlock", 64 << 20) for size in ("64G", "64g", "64 GiB", "64GB")),
        ("limits: {memlock: Unlimited}", "limits memlock", float("inf")),
        ("network: {min_shm_mb: 64G}", "network min_shm_mb", 65536),
        ("slurm: {default_mem_per_cpu_mb: 4 GiB}", "slurm default_mem_per_cpu_mb", 4096),
        ("slurm: {default_mem_per_cpu_mb: 4_096}", "slurm default_mem_per_cpu_mb", 4096),
        ("mounts: {/a: {min_free: 64G}}", "mounts /a min_free size", 64 << 30),
        ("mounts: {/a: {type: NFS}}", "mounts /a type", "nfs"),
        ("mounts: {/a: Mounted}", "mounts /a at_boot", True),
        ("mounts: {/a: {options: [rw,vers=4,hard]}}", "mounts /a options", ("rw", "vers=4", "hard")),
        ("slurm: {sharing: Per User}", "slurm sharing", "per-user"),
        ("packages: {a: ABSENT}", "packages a state", "absent"),
        ("services: {a: Started}", "services a state", "running"),
        ("rdma: {devices: {a: {link_layer: InfiniBand}}}", "rdma devices a link_layer", "infiniband"),
        ("gpu: {count: 08}", "gpu count", 8),
        ("gpu: {driver: 550.90}", "gpu driver bounds", (("", "550.90"),)),
        ("gpu: {cuda: '{{ x | default(12.10) }}'}", "gpu cuda bounds", (("", "12.10"),)),
        ("gpu: {cuda: '>={{ 12.10 if true else 11.8 }}'}", "gpu cuda bounds", ((">=", "12.10"),)),
        ("kernel: {arguments: ['isolcpus=2,3', quiet]}", "kernel arguments", ("isolcpus=2,3", "quiet")),
        ("commands: {a: [test,-e,/a]}", "commands a check", ("test", "-e", "/a")),
        ("files: {/a: {content: '\u201cso\u201d'}}", "files /a text", "\u201cso\u201d"),
    ],
)
def test_a_spelling(bench, role, path, value):
    found = bench.specs(role)
    for step in path.split():
        found = found[step] if isinstance(found, dict) else found[0] if step == "0" else getattr(found, step)
    assert found == value


@pytest.mark.parametrize(
    ("role", "variables", "cause"),
    [
        ("kernel: {arguments: [isolcpus=2,3]}", "", "'isolcpus=2,3' is two items"),
        ("kernel: {arguments: '{{ x }}'}", "x: [console=ttyS0,115200n8]", "is two items"),
        ("kernel:\n  arguments: iommu=pt, quiet", "", "ends in a comma"),
        ("commands: {a: [cut, -f1,2, /a]}", "", "'-f1,2' is two items"),
        ("services:\n  a:\n    watch: /a, /b", "", "is several paths"),
        ("files: {/etc/a: {mode: 644}, /etc//a: {mode: 600}}", "", "/etc/a is given twice"),
        ("mounts: {/a: mounted, /./a: mounted}", "", "/a is given twice"),
        ('services: {a: {drop_ins: {b: "[A]\\n", b.conf: "[B]\\n"}}}', "", "b.conf is given twice"),
        ("sysctl: {kernel.shmmax: 64G}", "", "takes no units, as in '64G'"),
        ("sysctl: {net.ipv4.tcp_rmem: 4096 87380 16 MiB}", "", "takes no units, as in '16 MiB'"),
        ("slurm: {default_mem_per_cpu_mb: 4.000}", "", "could be 4 or 4000"),
        ("slurm:\n  partitions:\n    a,b: {sharing: shared}", "", "not one partition"),
        ("firewall:\n  allow:\n    ports: 8,080", "", "would be two ports"),
        ("firewall: {allow: {ports: 2048 65000}}", "", "like 22,2048-65000"),
        ("firewall: {allow: {ports: 2048\u201365000}}", "", "en dash (U+2013)"),
        ("gpu: {driver: \u2265550}", "", "greater-than or equal to"),
        ("gpu: {model: ''}", "", "must not be empty"),
        ("gpu: {count:8}", "", "a colon and a space"),
        ("gpu:\n  count:8", "", "put a space after the colon"),
        ("sysctl:\n  vm.swappiness = 10", "", "not ="),
        ("gpu:\n  - count: 8", "", "take away the `-`"),
        ('gpu:\n  driver: "550\u201d\n  count: 8', "", "typographic quotes"),
        ("vars:\n  a:\xa01", "", "no-break space"),
        ("extends: base, other", "", "as a list"),
        ("<<<<<<< HEAD\ngpu: {}\n=======\nnccl: {}\n>>>>>>> b\n", "", "merge conflict"),
        ("packages: {a: \uff50resent}", "", "fullwidth"),
        ("sysctl: {net.ipv4.tcp_rmem: 1\xa02\xa03}", "", "no-break space"),
        ("nccl: {conf: {NCCL_DEBUG: WARN.}}", "", "NCCL would ignore"),
        ("nccl: {conf: {NCCL_IB_HCA: mlx5\u200b_0}}", "", "zero width space"),
        ("nccl:\n  conf:\n    NCCL_IB_HCA: \u201c{{ x }}\u201d", "x: a", "typographic quotes"),
        ("nccl: {conf: {NCCL_IB_HCA: '={{ x }}'}}", "x: \u201cmlx5_0\u201d", "typographic quotes"),
        ("files: {/a: {content: '{{ x }}'}}", "x: a\xa0# why", "no-break space"),
        ("vars: {n: 8}", "\u201cn\u201d: 4", "typographic quotes"),
        ("vars: {n: 8}", "a:\n\xa0\xa0n: 4", "no-break space"),
        ("vars: {n: 8}", "a: 1\nn\u200b: 4", "zero width space"),
        ("vars: {n: 8}", "n: 4\nn: 2", "given twice"),
        ("gpu: {count: '{{ 8 if x >= 12.4 else 4 }}'}", "x: 12.10", "the other as versions"),
        ("gpu: {count: '{{ 8 if 12.1 == x else 4 }}'}", "x: 12.10", "the other as versions"),
        ("gpu: {count: '{{ 8 | random }}'}", "", "No filter named 'random'"),
    ],
)
def test_what_would_be_misread_is_refused(bench, role, variables, cause):
    assert cause in bench.refusal(role, {VARIABLES: variables})


@pytest.mark.parametrize(
    ("template", "text"),
    [
        ("{{ cuda is version('12.4', '>=') }} {{ cuda is version('12.9', 'lt') }}", "True False"),
        ("{{ cuda | float >= 12.4 }} {{ cuda > 11.8 }} {{ cuda == 12.10 }} {{ share < 0.5 }}", "False True True True"),
        ("{{ 8 * 0.50 }} {{ cuda ~ '' }} {{ '%s' % cuda }} {{ '{}'.format(cuda) }}", "4.0 12.10 12.10 12.10"),
        ("{{ by_port[1] | default('lost') }}", "ib0"),
    ],
)
def test_numbers_in_templates(bench, template, text):
    assert motd(bench, template, "{cuda: 12.10, share: 0.25, by_port: {1: ib0}}") == text


def waiver(expires="2027-01-31", check="gpu", hosts="cn01"):
    return {"waivers.yml": f"- check: {check}\n  hosts: {hosts}\n  reason: \u201cold\u201d\n  expires: {expires}"}


@pytest.mark.parametrize(
    "typed",
    [
        *("2027-09-30", "2027-9-30", "2027/09/30", "2027.09.30", "20270930", "30.09.2027", "30/9/2027", "9/30/2027"),
        *("30 Sep 2027", "30-SEP-2027", "Sept. 30, 2027", "September 30th, 2027", "30th of September 2027"),
        *("Thu, 30 Sep 2027", "Thursday, September 30, 2027", "2027-09-30T23:00:00-08:00", "9/30/2027 12:00 AM"),
        *("2027\u201309\u201330", "2027\u5e749\u670830\u65e5", "!!timestamp 2027-09-30"),
    ],
)
def test_a_waivers_date(bench, typed):
    assert bench.load(files=waiver(typed)).waivers[0].expires == date(2027, 9, 30)


@pytest.mark.parametrize(
    ("files", "cause"),
    [
        (waiver("01/02/2027"), "could be 2027-01-02 or 2027-02-01"),
        (waiver("30/09/27"), "four digits"),
        (waiver("2027-02-30"), "not a date"),
        (waiver("2027-09"), "not a date"),
        (waiver(check="\u201cgpu\u201d"), "typographic quotes"),
        (waiver(hosts="cn01\xa0"), "no-break space"),
        (waiver() | {"waivers.yaml": ""}, "keep one"),
        ({"waivers.yml.txt": "[]"}, "must end in .yml"),
        ({"nodeproof.YML": "{}"}, "must end in .yml"),
        ({"nodeproof.yml": "notify:\n  mail:\n    to: a@b\n    server:"}, "must not be empty"),
        ({"nodeproof.yml": "notify: {mail: {to: a@b;c@d}}"}, "not one address"),
        ({"nodeproof.yml": "notify: {link: \u201chttp://a\u201d}"}, "typographic quotes"),
        ({"nodeproof.yml": "keep_days: 1.000"}, "could be 1 or 1000"),
        ({"nodeproof.yml": "nightly: {live_budget: 1h30}"}, "not a time"),
        ({"nodeproof.yml": "nightly: {live_budget: 500ms}"}, "not a time"),
        ({"tickets/t.yml.txt": TICKET}, "must end in .yml"),
        ({"tickets/t.yml": TICKET, "tickets/t.yaml": TICKET}, "keep one"),
        ({"tickets/t.yml": TICKET.replace("[limits.memlock]", "limits.memlock, gpu")}, "several globs"),
        ({"tickets/t.yml": ""}, "expected a map"),
        ({"roles/node.yaml": "{}"}, "keep one"),
    ],
)
def test_the_other_files_name_the_cause(bench, files, cause):
    assert cause in bench.refusal(files=files)


def test_empty_optional_files_and_headings_set_nothing(bench):
    site = bench.load(files={"waivers.yml": "# none\n", "nodeproof.yml": "notify:\n  # when: always\n", VARIABLES: ""})
    assert (site.waivers, site.settings.notify.when) == ((), "change")


@pytest.mark.parametrize("typed", ["5400", "90m", "90 min", "1.5H", "1h30m", "1 hour 30 minutes"])
def test_a_playbooks_spellings(bench, typed):
    play = f"- {{hosts: all, roles: node, drain_timeout: {typed}, serial: 25 %, reboot: Yes, verify: PORTS}}"
    policy = bench.load(files={"playbooks/site.yml": play}).targets["cn01"].policy
    assert (policy.drain_timeout, policy.serial, policy.reboot, policy.verify) == (5400, ("25%",), True, ("ports",))


def test_prose_may_start_with_a_quotation(bench):
    role = "files:\n  /etc/motd:\n    content: \xabHelios\xbb is for research\n"
    assert bench.specs(role)["files"]["/etc/motd"].text == "\xabHelios\xbb is for research"
    assert "typographic quotes" in bench.refusal(role.replace("\xbb is for", " #1 is for").replace("ch\n", "ch\xbb\n"))


def test_a_key_cannot_be_given_twice_through_an_alias(bench):
    assert "'count' is given twice" in bench.refusal("gpu:\n  &key count: 8\n  *key : 4\n")


@pytest.mark.parametrize("text", ["\xe9", "x: \u201c5\u201d", "~{ab~}", "+AGE-", "a" * 9000 + "\xb5", "\ufeffa"])
@pytest.mark.parametrize(("mark", "encoding"), [("", "utf-8"), ("\ufeff", "utf-8"), ("\ufeff", "utf-16-be")])
def test_the_encoding_of_a_short_or_mostly_ascii_file_is_not_guessed(bench, text, mark, encoding):
    files = {"templates/motd": f"{mark} {text}".encode(encoding)}
    assert bench.specs("files: {/etc/motd: {template: motd}}", files)["files"]["/etc/motd"].text == f" {text}"
