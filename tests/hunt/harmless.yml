# Changes after which jobs still run. cases.py describes the keys.

nothing:
  what: The lab is left as it starts.

talkative-logins:
  what: A profile script greets every login with a quota report.
  plant: {all: "profile 'echo Welcome; echo 42; echo quota: 3 of 50 GB >&2'"}

talkative-hooks:
  what: The prolog and epilog keep a log, and the task prolog prints a line and sets a variable.
  plant:
    compute: |
      echo 'echo $SLURM_JOB_ID >>/var/log/jobs' | tee -a /etc/slurm/prolog /etc/slurm/epilog
      echo 'echo print starting; echo export OMP_NUM_THREADS=1' >>/etc/slurm/taskprolog

daemons-restarted:
  what: munged and slurmd are restarted, as by a package upgrade.
  plant: {victim: service munge restart; restart_slurmd}

drained-and-resumed:
  what: A node was drained for a repair, and is back.
  plant:
    head: |
      scontrol update NodeName=$victim State=DRAIN Reason=repair
      scontrol update NodeName=$victim State=RESUME
      await_state 'idle$'

maintenance-next-month:
  what: Every node is reserved for maintenance in thirty days.
  plant:
    head: scontrol create reservation Users=root Nodes=ALL StartTime=now+30days Duration=60 Flags=MAINT

second-partition:
  what: A node is also in a partition that only admins may use.
  plant:
    all: echo "PartitionName=admin Nodes=$victim AllowGroups=root" >>/etc/slurm/slurm.conf
    head: scontrol reconfigure; await 'sinfo -h -p admin -o %T | grep -q idle$'

optional-spank-plugin-missing:
  what: An optional SPANK plugin is not installed.
  plant: {victim: spank 'optional /usr/lib/spank_x11.so'}

more-names:
  what: /etc/hosts gains full names and a storage server.
  plant:
    all: sed -i -E 's/ (head|cn0.)$/& \1.lab.test/' /etc/hosts; echo '10.10.9.9 storage' >>/etc/hosts

telnet-blocked:
  what: The firewall drops a port that no job uses, and counts SSH.
  plant: {victim: firewall 'tcp dport 23 drop'; firewall 'tcp dport 22 counter'}

hardened-tmp:
  what: /tmp is a file system of its own, with nosuid, nodev and noexec.
  plant: {victim: "own_mount /tmp size=256m,nosuid,nodev,noexec"}

homes-moved:
  what: /home is a link to another disk.
  plant: {all: mv /home /srv/home; ln -s srv/home /home}

tcsh-user:
  what: The user's login shell is tcsh.
  plant: {all: usermod --shell /usr/bin/tcsh alice}

gpus-for-a-group:
  what: Only the group video may open the GPUs, and the user is in it.
  plant:
    all: usermod --append --groups video alice
    compute: chgrp video /dev/nvidia?; chmod 660 /dev/nvidia?

container-bridge:
  what: A container runtime adds a bridge with a subnet of its own.
  plant:
    victim: ip link add docker0 type bridge; ip addr add 172.17.0.1/16 dev docker0; ip link set docker0 up

profile-sets-local-tmpdir:
  what: TMPDIR names a directory that only the login node has, so Slurm puts /tmp in its place.
  plant: {head: mkdir -m 1777 /scratch; profile 'export TMPDIR=/scratch'}

