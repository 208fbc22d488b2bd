"""What check says of the next boot is compared with the real tuned. Its profiles here set only a node's own keys."""

import pytest

from support import needs
from support.admin import Admin

KEY = "net.ipv4.tcp_fin_timeout"
MINE = "/etc/sysctl.d/50-mine.conf"
CLEAN = f"""rm -rf /etc/tuned/profiles/* /usr/lib/tuned/profiles/site /etc/tuned/site /etc/tuned/base
    rm -rf /usr/lib/tuned/site
    rm -f /etc/sysctl.d/*nodeproof.conf /usr/lib/sysctl.d/zzz.conf {MINE}; : >/etc/tuned/post_loaded_profile"""
BOOT = f"""sysctl -qw {KEY}=60; /lib/systemd/systemd-sysctl --prefix=/net/ipv4; rm -rf /run/tuned
    tuned --no-dbus --profile site; sysctl -n {KEY}"""


@pytest.fixture(scope="module")
def lab(start_module_lab):
    lab = start_module_lab()
    if lab.run("cn01", "command -v tuned", check=False).returncode:
        needs.missing("the lab's image has no tuned")
    lab.run("cn01", "echo site >/etc/tuned/active_profile; echo manual >/etc/tuned/profile_mode")
    lab.run("cn01", "ln -s /lib/systemd/system/tuned.service /etc/systemd/system/multi-user.target.wants")
    return lab


def plant(lab, files, reapply):
    """`ETC/NAME` and `LIB/NAME` are profiles, wherever this tuned keeps them."""
    below = "/profiles" if lab.run("cn01", "test -d /usr/lib/tuned/profiles", check=False).returncode == 0 else ""
    lab.run("cn01", f"{CLEAN}; cat >/etc/tuned/tuned-main.conf", f"daemon = 0\nreapply_sysctl = {reapply}\n")
    for path, text in files.items():
        if not path.startswith("/"):
            path = path.replace("ETC", f"/etc/tuned{below}").replace("LIB", f"/usr/lib/tuned{below}") + "/tuned.conf"
        lab.run("cn01", f"mkdir -p $(dirname {path}); cat >{path}", text.replace("KEY", KEY) + "\n")


def boot(lab):
    return lab.run("cn01", BOOT).stdout.strip()


@pytest.fixture
def admin(lab, tmp_path):
    return Admin(tmp_path / "site", lab.inventory).declare(f"sysctl: {{{KEY}: 30}}", "cn01")


RIGHT = {MINE: "KEY = 30"}
BASE = {"ETC/base": "[sysctl]\nKEY = 11"}
INCLUDES = "[main]\ninclude = base\n"


@pytest.mark.parametrize(
    ("files", "reapply", "gives"),
    [
        (RIGHT | BASE | {"ETC/site": INCLUDES}, 1, "30"),
        (RIGHT | BASE | {"ETC/site": INCLUDES + "[sysctl]\nreplace = true\nnet.ipv4.tcp_retries2 = 9"}, 0, "30"),
        (RIGHT | BASE | {"ETC/site": INCLUDES + "[sysctl]\ndrop = KEY"}, 0, "30"),
        (RIGHT | {"LIB/site": "[sysctl]\nKEY = 11", "ETC/site": "[sysctl]\nKEY = >20"}, 0, "30"),
        (RIGHT | {"LIB/site": '[own]\ntype = sysctl\nKEY = "12" # why', "ETC/site": "[main]\ninclude = site"}, 0, "12"),
        (RIGHT | BASE | {"ETC/site": "[sysctl]\nKEY = 30", "/etc/tuned/post_loaded_profile": "base"}, 0, "11"),
        ({"ETC/site": "[sysctl]\nKEY = 30"}, 1, "30"),
        ({MINE: "KEY = 13", "/usr/lib/sysctl.d/zzz.conf": "KEY = 30", "ETC/site": "[sysctl]\nKEY = 30"}, 1, "13"),
    ],
    ids=["reapplied", "replace", "drop", "at least", "same name", "post-loaded", "tuned alone", "only /etc again"],
)
def test_the_next_boot_is_foreseen(lab, admin, files, reapply, gives):
    plant(lab, files, reapply)
    assert boot(lab) == gives
    lab.run("cn01", f"sysctl -w {KEY}=30")
    result = admin.check().result("sysctl")
    assert (result.status, result.actual) == (
        ("pass", "30") if gives == "30" else ("fail", f"{gives} after the next boot")
    )


def test_the_profile_is_named_and_beaten_where_tuned_allows(lab, admin):
    plant(lab, RIGHT | BASE | {"ETC/site": INCLUDES}, 0)
    assert boot(lab) == "11"
    planned = admin.plan()
    assert (planned.result("sysctl").status, planned.changes) == ("fail", [])
    assert "the kernel has 11, from the tuned profile base (/etc/tuned/" in planned.result("sysctl").message

    plant(lab, BASE | {"ETC/site": INCLUDES, "/usr/lib/sysctl.d/zzz.conf": "KEY = 30"}, 1)
    assert boot(lab) == "11"
    admin.fix()
    assert boot(lab) == "30"


@pytest.mark.parametrize("profile", ["[sysctl]\nKEY = ${value}", "[main]\ninclude = ${f:exec:echo:base}"])
def test_what_only_tuned_can_work_out_is_unknown(lab, admin, profile):
    plant(lab, RIGHT | {"ETC/site": profile}, 0)
    lab.run("cn01", f"sysctl -w {KEY}=30")
    assert admin.check().result("sysctl").status == "unknown"
