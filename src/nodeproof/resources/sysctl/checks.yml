- id: sysctl.KEY
  judges:
    - The kernel's value now.
    - >-
      The next boot: the `sysctl.d` line that systemd lets win, both with and without the files in `/run`; then
      [tuned](#tuned).
    - >-
      `sysctl --system`, which reads `/etc/sysctl.conf` last.
  why: A value set by hand is lost at the next boot or upgrade. With too narrow a port range, jobs cannot get a port.
  apply:
    - Writes the value to the running kernel.
    - Sets it in `/etc/sysctl.d/zz-nodeproof.conf`, or in a name that sorts later still, and edits no other drop-in.
    - Comments out a line of `/etc/sysctl.conf` that disagrees.
  keys: [NAME]
