"""A lab node whose RDMA cards, interfaces and NCCL settings a test arranges."""

import base64
import io
import stat
import tarfile

from nodeproof.lab import rdma_hardware
from support.admin import Admin

_RESET = """
cd /lab/sys
rm -rf class/infiniband class/infiniband_verbs bus/stand-in module/* /dev/infiniband /usr/local/bin/sminfo
rm -rf /etc/nccl.conf /etc/profile.d/nccl.sh /home/alice/.nccl.conf /etc/modules-load.d/*nodeproof*
rm -rf /etc/systemd/system/nodeproof-* /etc/systemd/system/multi-user.target.d
: > /etc/environment
sed -i /STAND_IN_NCCL_VERSION/d /lab/stand-in.conf
for link in $(ls /sys/class/net); do
    case $link in lo|eth0|ib0) ;; *) ip link delete dev $link 2>/dev/null || true ;; esac
done
ip link set dev ib0 mtu 1500 up
"""


class Fabric(Admin):
    """Starts with no card on cn01, and no NCCL setting."""

    def __init__(self, lab, site):
        super().__init__(site, lab.inventory)
        self.lab = lab
        self.sh(_RESET)

    def declare(self, role):
        return super().declare(role, "cn01")

    def sh(self, script, stdin=""):
        return self.lab.run("cn01", f"set -e\n{script}", stdin).stdout

    def put(self, path, text):
        self.sh(f"mkdir -p $(dirname {path}); cat > {path}", text)

    def plug(self, *cards):
        packed = io.BytesIO()
        with tarfile.open(fileobj=packed, mode="w") as archive:
            for path, (text, mode) in (item for files in cards for item in files.items()):
                member = tarfile.TarInfo(path.replace("/lab/dev/", "/dev/").lstrip("/"))
                if stat.S_ISLNK(mode):
                    member.type, member.linkname = tarfile.SYMTYPE, text
                else:
                    member.mode, member.size = mode, len(text)
                archive.addfile(member, io.BytesIO(text.encode()))
        self.sh("base64 -d | tar -x -m -C /", base64.b64encode(packed.getvalue()).decode())

    def nccl_is(self, version_code):
        self.sh(f"echo STAND_IN_NCCL_VERSION={version_code} >> /lab/stand-in.conf")


def infiniband(number, **port):
    return rdma_hardware.card(number, f"ib{number}", port=port)


def roce(number, address=None, function_of=None, interface=None, **port):
    return rdma_hardware.card(number, interface or f"ens{number}", True, address, function_of, port)


UNPLUGGED = {"state": "1: DOWN", "phys_state": "2: Polling", "rate": "10 Gb/sec (4X SDR)"}
