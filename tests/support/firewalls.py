"""Real firewalls on a lab's head node. Each starts with SSH open and everything else shut, over IPv4 and IPv6."""

import shlex
import subprocess
from dataclasses import dataclass

from nodeproof.facts import Facts
from nodeproof.resources.firewall.view import FirewallView
from support.proofs import connects, eventually

HEAD = {4: "10.10.0.1", 6: "fd00:10::1"}
PEER = {4: "10.10.1.1", 6: "fd00:10::101"}
NETS = "[10.10.0.0/16, 'fd00:10::/64']"
_WANTS = "/etc/systemd/system/multi-user.target.wants"
NO_NFTABLES = "nft flush ruleset; rm /etc/systemd/system/sysinit.target.wants/nftables.service\n"
_IPTABLES_RULES = """*filter
:INPUT DROP [0:0]
:FORWARD ACCEPT [0:0]
:OUTPUT ACCEPT [0:0]
# Written by hand.
-A INPUT -m conntrack --ctstate RELATED,ESTABLISHED -j ACCEPT
-A INPUT -i lo -j ACCEPT
-A INPUT -p ipv6-icmp -j ACCEPT
-A INPUT -p tcp --dport 22 -j ACCEPT
COMMIT
"""
_UNDO = """
import glob, json, os, subprocess
paths = sorted(glob.glob("/var/lib/nodeproof/journal/*/*.json"), reverse=True)
entries = [json.load(open(path)) for path in paths]
assert entries

def restore(file):
    if file["content"] is not None:
        with open(file["path"], "w") as opened:
            opened.write(file["content"])
    elif os.path.exists(file["path"]):
        os.unlink(file["path"])

for entry in sorted(entries, key=lambda entry: entry["change"]["type"] != "file"):
    if entry["change"]["type"] == "file":
        restore(entry["before"])
    else:
        subprocess.run(entry["change"]["undo"], check=True)
        for touched in entry["before"].get("files", ()):
            restore(touched)
"""
_STATE = """
find /etc -type f -exec sha256sum {} + | sort; find /etc -printf '%p %m %u\\n' | sort
nft --stateless list ruleset
for save in iptables-nft-save ip6tables-nft-save iptables-legacy-save ip6tables-legacy-save; do
  $save | sed -e '/^#/d' -e 's/\\[[0-9:]*\\]//'
done 2>/dev/null
"""
_ECHO = """
import socket, sys, threading
listener = socket.create_server(("", int(sys.argv[1])), family=socket.AF_INET6, dualstack_ipv6=True)
def echo():
    client = listener.accept()[0]
    client.send(client.recv(1))
threading.Thread(target=echo, daemon=True).start()
print(flush=True)
sys.stdin.read()
"""
# A reset frees the source port at once.
_ASK = """
import socket, struct, sys
client = socket.create_connection((sys.argv[1], int(sys.argv[2])), 1.2, ("", int(sys.argv[3])))
client.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
client.send(b"?")
print(client.recv(1).decode())
"""


@dataclass(frozen=True)
class Tool:
    install: str
    reload: str
    block: str
    """Shuts 5000-5010 to the cluster by a rule, running and saved."""
    open: str
    """Opens 111 to all, running and saved."""
    open_for_now: str
    """Opens 5000 over IPv4 until the next reload."""


def _iptables(kind, files, units):
    save = f"iptables-save >{files[0]}; ip6tables-save >{files[1]}"
    reload = f"iptables-restore <{files[0]}; ip6tables-restore <{files[1]}"

    def both(rule):
        return f"iptables {rule}; ip6tables {rule}; {save}"

    install = f"""{NO_NFTABLES}
        for name in iptables ip6tables; do update-alternatives --quiet --set $name /usr/sbin/$name-{kind}; done
        mkdir -p $(dirname {files[0]}); printf %s '{_IPTABLES_RULES}' | tee {" ".join(files)}
        for unit in {units}; do touch {_WANTS}/$unit.service; done; {reload}"""
    return Tool(
        install,
        reload,
        both("-A INPUT -p tcp --dport 5000:5010 -j REJECT"),
        both("-A INPUT -p tcp --dport 111 -j ACCEPT"),
        "iptables -A INPUT -p tcp --dport 5000 -j ACCEPT",
    )


def _nft(rule):
    return f"sed -i '/dport 22/a {rule}' /etc/nftables.conf; nft -f /etc/nftables.conf"


def _firewalld(option):
    return f"firewall-cmd {option}; firewall-cmd --permanent {option}"


TOOLS = {
    "nftables": Tool(
        "sed -i '/ip saddr/d' /etc/nftables.conf; nft -f /etc/nftables.conf",
        "nft -f /etc/nftables.conf",
        _nft("tcp dport 5000-5010 reject"),
        _nft("tcp dport 111 accept"),
        "nft add rule inet filter input tcp dport 5000 accept",
    ),
    "iptables-nft": _iptables("nft", ("/etc/iptables/rules.v4", "/etc/iptables/rules.v6"), "netfilter-persistent"),
    "iptables-legacy": _iptables(
        "legacy", ("/etc/sysconfig/iptables", "/etc/sysconfig/ip6tables"), "iptables ip6tables"
    ),
    "ufw": Tool(
        f"{NO_NFTABLES} ufw allow 22/tcp; ufw --force enable; touch {_WANTS}/ufw.service",
        "ufw reload",
        "ufw reject 5000:5010/tcp",
        "ufw allow 111/tcp",
        "iptables -A ufw-user-input -p tcp --dport 5000 -j ACCEPT",
    ),
    "firewalld": Tool(
        f"""{NO_NFTABLES} touch {_WANTS}/firewalld.service; mkdir -p /run/dbus
        dbus-daemon --system --fork; firewalld </dev/null
        for try in $(seq 600); do firewall-cmd --state && exit; sleep 0.1; done; exit 1""",
        "firewall-cmd --reload",
        _firewalld("--add-rich-rule='rule port port=5000-5010 protocol=tcp reject'"),
        _firewalld("--add-port=111/tcp"),
        "firewall-cmd --add-port=5000/tcp",
    ),
}


class Firewall:
    def __init__(self, lab, tool=None):
        self.lab, self.name, self.tool = lab, tool, TOOLS.get(tool)
        for node, addresses in (("head", HEAD), ("cn01", PEER)):
            lab.run(node, f"ip address add {addresses[6]}/64 dev eth0 nodad")
        lab.run("cn01", "nft flush ruleset")
        self.run(self.tool.install if tool else NO_NFTABLES)

    def run(self, script, stdin=""):
        return self.lab.run("head", f"set -e\n{script}", stdin).stdout

    def admits(self, port, version=4, address=None):
        return connects(self.lab, "cn01", "head", port, address or HEAD[version])

    def talks(self, port, version=4, source_port=0):
        """Whether a real connection from cn01 carries data both ways, with time for one retry."""
        command = self.lab.enter("head", ["python3", "-c", _ECHO, str(port)])
        with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as server:
            assert server.stdout.readline(), f"cannot listen on {port}"
            ask = shlex.join(["python3", "-c", _ASK, HEAD[version], str(port), str(source_port)])
            return self.lab.run("cn01", ask, check=False).stdout == "?\n"

    def is_open(self, port, versions=(4, 6)):
        return all(eventually(lambda v=version: self.admits(port, v), 20) for version in versions)

    def is_shut(self, port, versions=(4, 6)):
        return not any(self.admits(port, version) for version in versions)

    def reload(self):
        self.run(self.tool.reload)

    def state(self):
        """All of /etc and every rule."""
        return self.lab.run("head", _STATE).stdout.splitlines()

    def undo(self):
        """Put back the files in the journal, then run its undo commands, last first."""
        self.run("python3 -", _UNDO)

    def view(self):
        """The running rules, read by the product's own probes but without SSH."""
        facts = Facts({"uid": 0})
        view = FirewallView(facts)
        for (asked,) in facts.needs(lambda: view.running):
            if asked[0] == "run":
                done = self.lab.run("head", shlex.join(asked[1]), check=False)
                facts.answers[asked] = {"status": done.returncode, "stdout": done.stdout, "stderr": done.stderr}
            else:
                facts.answers[asked] = {"text": self.lab.run("head", f"cat {asked[2]}", check=False).stdout}
        return view
