# Roles that each keep alice from logging in with her own key and starting Python through sudo.
# `fix` and `undo` become a command of the role.

bashrc-exits: {files: {/etc/bash.bashrc: {content: "exit 1\n"}}}
own-bashrc-exits: {files: {/home/alice/.bashrc: {content: "exit\n"}}}
own-bashrc-starts-another-program: {files: {/home/alice/.bashrc: {content: "exec /bin/true\n"}}}
shell-not-executable: {files: {/usr/bin/bash: {mode: "0644"}}}
shell-is-nologin: {fix: usermod -s /usr/sbin/nologin alice, undo: usermod -s /bin/bash alice}
shell-does-not-exist: {fix: "sed -i /^alice/s,/bin/bash,/bin/zsh, /etc/passwd", undo: "sed -i s,/bin/zsh,/bin/bash, /etc/passwd"}
sshrc-kills-the-session: {files: {/etc/ssh/sshrc: {content: "kill -9 $(ps -o ppid= -p $PPID) $PPID\n"}}}

pam-denies: {files: {/etc/pam.d/sshd: {content: "account required pam_deny.so\n"}}}
pam-needs-a-missing-module: {files: {/etc/pam.d/common-account: {content: "account required pam_sss.so\n"}}}
pam-session-fails: {files: {/etc/pam.d/common-session: {content: "session required pam_deny.so\n"}}}
pam-module-removed: {fix: mv /usr/lib/*/security/pam_limits.so /root, undo: "mv /root/pam_limits.so /usr/lib/$(uname -m)-linux-gnu/security"}
nologin: {files: {/etc/nologin: {content: "closed\n"}}}
nologin-in-run: {files: {/run/nologin: {content: "closed\n"}}}
no-open-files: {files: {/etc/security/limits.d/99.conf: {content: "alice - nofile 3\n"}}}
account-expired: {fix: chage -E 1 alice, undo: chage -E -1 alice}

home-mounted-over: {mounts: {/home: {source: none, type: tmpfs}}}
home-moved: {fix: mv /home/alice /home/old, undo: mv /home/old /home/alice}
home-open-to-all: {fix: chmod 777 /home/alice, undo: chmod 700 /home/alice}

keys-emptied: {files: {/home/alice/.ssh/authorized_keys: {content: "# none\n"}}}
keys-removed: {files: {/home/alice/.ssh/authorized_keys: {state: absent}}}
keys-open-to-all: {files: {/home/alice/.ssh/authorized_keys: {mode: "0666"}}}
host-key-open-to-all:
  fix: chmod 644 /etc/ssh/ssh_host_ed25519_key; kill $(cat /run/sshd.pid); sleep 1; /usr/sbin/sshd || true
  undo: chmod 600 /etc/ssh/ssh_host_ed25519_key; /usr/sbin/sshd
sshd-stopped: {fix: kill $(cat /run/sshd.pid), undo: /usr/sbin/sshd}
sshd-directory-removed: {fix: rmdir /run/sshd, undo: mkdir /run/sshd}
tcp-wrappers-deny: {files: {/etc/hosts.deny: {content: "sshd: ALL\n"}}}

python-link-removed: {files: {/usr/bin/python3: {state: absent}}}
python-moved: {fix: mv /usr/bin/python3 /root, undo: mv /root/python3 /usr/bin}
python-library-broken: {fix: "echo 'raise ImportError' >>$(echo /usr/lib/python3.*/subprocess.py)", undo: "sed -i '$d' /usr/lib/python3.*/subprocess.py"}
python-library-moved: {fix: mv /usr/lib/python3.*/json /root, undo: "mv /root/json $(dirname /usr/lib/python3.*/os.py)"}

sudo-rule-removed: {files: {/etc/sudoers.d/alice: {state: absent}}}
sudo-wants-a-password: {files: {/etc/sudoers.d/alice: {content: "alice ALL=(ALL) ALL\n"}}}
sudo-wants-a-terminal: {files: {/etc/sudoers.d/tty: {content: "Defaults requiretty\n", mode: "0440"}}}
sudo-not-setuid: {files: {/usr/bin/sudo: {mode: "0755"}}}
sudo-plugin-missing: {files: {/etc/sudo.conf: {content: "Plugin sudoers_policy missing.so\n"}}}

accounts-from-a-missing-service: {files: {/etc/nsswitch.conf: {content: "passwd: sss\ngroup: files\nhosts: files\n"}}}
account-removed: {fix: "cp /etc/passwd /root; sed -i /^alice:/d /etc/passwd", undo: cp /root/passwd /etc}
shadow-emptied: {fix: "cp -p /etc/shadow /root; sed -i /^alice:/d /etc/shadow", undo: cp -p /root/shadow /etc}

firewall-rejects: {fix: nft insert rule inet filter input tcp dport 22 ct state new reject with tcp reset, undo: nft -f /etc/nftables.conf}
firewall-drops-everything: {fix: nft insert rule inet filter input drop, undo: nft -f /etc/nftables.conf}
link-down: {fix: ip link set eth0 down, undo: ip link set eth0 up}
address-removed: {fix: "ip -o -4 addr show eth0 | awk '{print $4}' >/root/address; ip -4 addr flush eth0", undo: ip addr add $(cat /root/address) dev eth0}
replies-unroutable: {fix: ip rule add ipproto tcp sport 22 blackhole, undo: ip rule del ipproto tcp sport 22 blackhole}
