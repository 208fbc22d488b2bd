# Ways in which admins find their clusters broken. cases.py describes the keys.

# Slurm's daemons and their files

slurmd-stopped:
  what: slurmd has died, and the controller has not noticed yet.
  symptom: no output
  conf: {MessageTimeout: 3, SlurmdTimeout: 300}
  plant: {victim: service slurmd stop}

slurmctld-stopped:
  what: The controller has died.
  symptom: Unable to contact slurm controller
  conf: {MessageTimeout: 3}
  plant: {head: service slurmctld stop}

slurmstepd-missing:
  what: An upgrade removed the slurmstepd that the running slurmd starts.
  symptom: no output
  plant: {victim: rm /usr/sbin/slurmstepd*}

srun-missing:
  what: A node was installed without Slurm's client commands.
  symptom: srun. command not found
  plant: {victim: rm /usr/bin/srun}

spool-full:
  what: slurmd's spool directory is on a full disk.
  symptom: no output
  plant: {victim: fill /var/lib/slurm/slurmd}

spool-noexec:
  what: Hardening mounted slurmd's spool directory noexec, so batch scripts cannot start.
  symptom: slurm_script. Permission denied
  plant: {victim: own_mount /var/lib/slurm/slurmd noexec}

spool-private:
  what: Users cannot enter slurmd's spool directory, where their scripts are.
  symptom: slurm_script. Permission denied
  plant: {victim: chmod 700 /var/lib/slurm/slurmd}

spool-deleted:
  what: A clean-up removed slurmd's spool directory.
  symptom: no output
  plant: {victim: rm -r /var/lib/slurm/slurmd}

controller-disk-full:
  what: The controller has no room to save a job's script.
  symptom: I/O error
  plant: {head: fill /var/lib/slurm/slurmctld}

slurm-conf-private:
  what: slurm.conf was copied to a node with mode 600.
  symptom: unable to read
  plant: {victim: chmod 600 /etc/slurm/slurm.conf}

slurm-conf-typo:
  what: One node's slurm.conf has a misspelt key, which its running slurmd has not read.
  symptom: unrecognized key
  plant: {victim: echo 'SlurmdTimout=60' >>/etc/slurm/slurm.conf}

spank-plugin-missing:
  what: A required SPANK plugin is not installed on one node.
  symptom: no output
  plant: {victim: spank 'required /usr/lib/spank_pyxis.so'}

spank-plugin-missing-on-login:
  what: A required SPANK plugin is not installed where jobs are submitted.
  symptom: spank_pyxis
  plant: {head: spank 'required /usr/lib/spank_pyxis.so'}

mpi-plugin-missing:
  what: One node lacks the plugin that MpiDefault names.
  symptom: cannot find mpi plugin
  conf: {MpiDefault: pmi2}
  plant: {victim: rm /usr/lib/*/slurm-wlm/mpi_pmi2.so}

srun-ports-too-few:
  what: Other programs hold the few ports of SrunPortRange.
  symptom: all ports in range
  long: true
  conf: {SrunPortRange: 60001-60005}
  plant:
    victim: |
      python3 -c 'import os, socket, time
      held = [socket.create_server(("", port)) for port in range(60001, 60005)]
      os.fork() or time.sleep(600)' >/dev/null 2>&1

# Nodes, partitions and reservations

node-drained:
  what: Somebody drained a node and forgot it.
  symptom: PENDING
  plant: {head: scontrol update NodeName=$victim State=DRAIN Reason=fan}

node-down:
  what: A node stays down after an unexpected reboot.
  symptom: PENDING
  plant: {head: scontrol update NodeName=$victim State=DOWN Reason=rebooted}

node-address-stale:
  what: The controller has another machine's address for a node.
  symptom: no output
  long: true
  conf: {MessageTimeout: 3}
  plant: {head: scontrol update NodeName=$victim NodeAddr=10.10.0.1}

node-in-no-partition:
  what: A node was left out of the partition.
  symptom: node configuration is not available
  plant: {head: scontrol update PartitionName=gpu Nodes=$other}

partition-down:
  what: The partition was left down after maintenance.
  symptom: PartitionDown
  plant: {head: scontrol update PartitionName=gpu State=DOWN}

default-partition-down:
  what: The default partition was left down, and another is up.
  symptom: PartitionDown
  plant:
    head: scontrol create PartitionName=debug Nodes=ALL; scontrol update PartitionName=gpu State=DOWN

partition-drained:
  what: The partition takes no new jobs.
  symptom: partition not available
  plant: {head: scontrol update PartitionName=gpu State=DRAIN}

partition-for-another-group:
  what: The partition admits only a group that users are not in.
  symptom: not in group
  long: true
  plant: {head: scontrol update PartitionName=gpu AllowGroups=staff}

partition-of-single-nodes:
  what: A limit of one node a job was put on the wrong partition.
  symptom: PartitionNodeLimit
  long: true
  plant: {head: scontrol update PartitionName=gpu MaxNodes=1}

no-default-partition:
  what: No partition is the default.
  symptom: No partition specified
  plant:
    all: sed -i 's/ Default=YES//' /etc/slurm/slurm.conf
    head: scontrol reconfigure; await 'sinfo -h -o "%P %T" | grep -qx "gpu idle"'

maintenance-never-ended:
  what: A maintenance reservation still holds a node.
  symptom: ReqNodeNotAvail
  plant:
    head: scontrol create reservation Users=root Nodes=$victim StartTime=now Duration=infinite Flags=MAINT

reservation-forgotten:
  what: A node is still reserved for somebody else.
  symptom: ReqNodeNotAvail
  plant:
    head: scontrol create reservation Users=nobody Nodes=$victim StartTime=now Duration=infinite

# munge

munge-key-differs:
  what: A reinstalled node made a munge key of its own.
  symptom: no output
  conf: {MessageTimeout: 3}
  plant: {victim: head -c 128 /dev/urandom >/etc/munge/munge.key; service munge restart}

munge-stopped:
  what: munged has died on a node.
  symptom: no output
  conf: {MessageTimeout: 3}
  plant: {victim: service munge stop}

munge-socket-private:
  what: Users cannot reach munged's socket on a node.
  symptom: Munge encode failed
  plant: {victim: chmod 700 /run/munge}

munge-socket-private-on-login:
  what: Users cannot reach munged's socket where they submit.
  symptom: Munge encode failed
  plant: {head: chmod 700 /run/munge}

slurm-uid-differs:
  what: The package gave Slurm's account another uid on one node.
  symptom: no output
  conf: {MessageTimeout: 3}
  plant: {victim: usermod --uid 990 --non-unique slurm; restart_slurmd}

# Prologs and epilogs

prolog-fails:
  what: The prolog ends with a test that is false on one node.
  symptom: no output
  plant: {victim: "echo '[ -d /scratch ] && chmod 1777 /scratch' >>/etc/slurm/prolog"}

prolog-not-executable:
  what: The prolog was copied without its mode.
  symptom: no output
  long: true
  plant: {victim: chmod 644 /etc/slurm/prolog}

prolog-from-windows:
  what: The prolog has DOS line endings.
  symptom: no output
  long: true
  plant: {victim: sed -i 's/$/\r/' /etc/slurm/prolog}

prolog-hangs:
  what: The prolog waits for a server that is gone.
  symptom: no output
  long: true
  conf: {PrologEpilogTimeout: 3}
  plant: {victim: echo 'sleep 600' >>/etc/slurm/prolog}

controller-prolog-fails:
  what: The controller's prolog calls a program that is not installed.
  symptom: no output
  plant: {head: echo /opt/site/bin/charge-account >>/etc/slurm/prologslurmctld}

epilog-fails:
  what: The epilog fails, so each job drains the node behind it.
  symptom: Epilog error
  plant: {victim: echo 'rmdir /scratch/$SLURM_JOB_ID' >>/etc/slurm/epilog}

task-prolog-fails:
  what: The task prolog does what only root may.
  symptom: TaskProlog failed
  plant: {victim: echo 'mkdir /var/job-$SLURM_JOB_ID' >>/etc/slurm/taskprolog}

task-prolog-hides-gpus:
  what: The task prolog overwrites CUDA_VISIBLE_DEVICES in each step.
  symptom: CUDA sees 1 of 2
  plant:
    victim: echo '[ -z "$SLURM_STEP_ID" ] || echo export CUDA_VISIBLE_DEVICES=0' >>/etc/slurm/taskprolog

# Accounts, PAM and homes

user-unknown:
  what: A node's name service does not know the user.
  symptom: cannot find name
  plant: {victim: userdel alice}

user-uid-differs:
  what: The user was made by hand on a node, with another uid.
  symptom: Signal.53
  plant: {victim: usermod --uid 1001 alice}

passwd-private:
  what: Only root can read /etc/passwd on a node.
  symptom: cannot find name
  plant: {victim: chmod 600 /etc/passwd}

pam-module-missing:
  what: The PAM stack for jobs needs a module that one node lacks.
  symptom: Signal.52
  conf: {UsePAM: 1}
  plant:
    compute: printf '%s required pam_permit.so\n' auth account session >/etc/pam.d/slurm
    victim: echo 'session required pam_sss.so' >>/etc/pam.d/slurm

nologin-left-on-login:
  what: /etc/nologin was left on the login node after maintenance.
  symptom: Down for maintenance
  plant: {head: echo 'Down for maintenance' >/etc/nologin}

account-expired:
  what: The user's account has expired.
  symptom: account has expired
  plant: {all: usermod --expiredate 2001-01-01 alice}

home-not-mounted:
  what: The homes are not mounted on a node.
  symptom: Signal.53
  plant: {victim: mount -t tmpfs -o mode=755 tmpfs /home}

home-read-only:
  what: The homes are mounted read-only on a node.
  symptom: Signal.53
  plant: {victim: "mount --bind /home /home; mount -o remount,bind,ro /home"}

home-full:
  what: The homes have no room left.
  symptom: no output
  plant: {victim: fill /home}

home-owned-by-nobody:
  what: A wrong NFS id mapping gives the home to nobody.
  symptom: Signal.53
  plant: {victim: "chown -R nobody: /home/alice"}

# What a login passes on to its jobs

profile-names-old-partition:
  what: A profile script sends jobs to a partition that has been removed.
  symptom: invalid partition
  plant: {head: profile 'export SBATCH_PARTITION=batch'}

cshrc-names-old-partition:
  what: The start-up file of tcsh, the user's shell, sends jobs to a partition that has been removed.
  symptom: invalid partition
  plant:
    all: usermod --shell /usr/bin/tcsh alice
    head: echo 'setenv SBATCH_PARTITION batch' >>/etc/csh.cshrc

profile-names-missing-mpi:
  what: A profile script chooses an MPI plugin that Slurm was built without.
  symptom: cannot find mpi plugin
  plant: {head: profile 'export SLURM_MPI_TYPE=pmix_v3'}

profile-limits-file-size:
  what: A file size limit that is meant for the login node follows jobs to the nodes.
  symptom: File too large
  plant: {head: profile 'ulimit -f 512'}

profile-loads-cuda-stub:
  what: A profile script puts the toolkit's stubs on the library path.
  symptom: CUDA error 34
  plant:
    compute: cuda_stub
    head: profile 'export LD_LIBRARY_PATH=/usr/local/cuda/lib64/stubs'

environment-loads-cuda-stub:
  what: /etc/environment puts the toolkit's stubs on the library path.
  symptom: CUDA error 34
  plant:
    compute: cuda_stub
    head: echo LD_LIBRARY_PATH=/usr/local/cuda/lib64/stubs >>/etc/environment

# Limits

slurmd-memlock-low:
  what: slurmd's unit lets jobs lock too little memory.
  symptom: mlock
  plant: {victim: slurmd_unit LimitMEMLOCK=32K}

slurmd-nofile-low:
  what: slurmd's unit lets jobs open too few files.
  symptom: Too many open files
  plant: {victim: slurmd_unit LimitNOFILE=512}

login-memlock-propagated:
  what: Slurm copies the login node's low memlock into jobs.
  symptom: mlock
  conf: {PropagateResourceLimitsExcept: NOFILE}
  plant: {head: "echo '* - memlock 32' >/etc/security/limits.d/login.conf"}

# Scratch space and devices

tmp-closed:
  what: Unpacking an archive left /tmp with mode 755.
  symptom: Permission denied
  plant: {victim: chmod 755 /tmp}

tmp-full:
  what: Old jobs have filled /tmp.
  symptom: No space left
  plant: {victim: fill /tmp}

tmp-out-of-inodes:
  what: /tmp has room, but no inodes.
  symptom: No space left
  long: true
  plant: {victim: own_mount /tmp nr_inodes=16; touch $(seq -f /tmp/old-%g 16) || true}

shm-full:
  what: Segments that dead jobs left have filled /dev/shm.
  symptom: No space left
  plant: {victim: fill /dev/shm}

bash-private:
  what: Only root can run bash on a node.
  symptom: Permission denied
  long: true
  plant: {victim: chmod 700 /usr/bin/bash}

null-replaced:
  what: A script that ran as root replaced /dev/null with a file.
  symptom: TaskProlog failed
  plant: {victim: rm /dev/null; install -m 644 /etc/hostname /dev/null}

# GPUs

gres-type-differs:
  what: gres.conf names another type of GPU than slurm.conf.
  symptom: inval
  plant:
    victim: sed -i s/h100/a100/ /etc/slurm/gres.conf; restart_slurmd
    head: await_state inval

gres-count-low:
  what: gres.conf lists one GPU of two.
  symptom: inval
  long: true
  plant:
    victim: sed -i 's/\[0-1\]/0/' /etc/slurm/gres.conf; restart_slurmd
    head: await_state inval

gpu-device-missing:
  what: A GPU's device file is gone.
  symptom: /dev/nvidia1
  plant: {victim: rm /dev/nvidia1}

gpu-devices-private:
  what: Only the group video may open the GPUs, and the user is not in it.
  symptom: CUDA error 100
  plant: {victim: "chgrp video /dev/nvidia?; chmod 660 /dev/nvidia?"}

gpu-lost-to-cuda:
  what: CUDA sees one GPU fewer than nvidia-smi.
  symptom: CUDA sees 1 of 2
  plant: {victim: sed -i s/GPUS=2/GPUS=1/ /lab/stand-in.conf}

cuda-does-not-start:
  what: cuInit fails with an unknown error, as when nvidia-uvm is stuck.
  symptom: CUDA error 999
  plant: {victim: echo STAND_IN_INIT_RESULT=999 >>/lab/stand-in.conf}

libcuda-missing:
  what: An upgrade removed libcuda.
  symptom: No such file
  plant: {victim: rm /usr/lib/libcuda.so*}

libcuda-private:
  what: The driver was installed under umask 077.
  symptom: Permission denied
  plant: {victim: chmod 700 /usr/lib/libcuda.so.1}

libcuda-stub-first:
  what: ld.so.conf lists the toolkit's stubs.
  symptom: CUDA error 34
  plant: {victim: cuda_stub; echo /usr/local/cuda/lib64/stubs >/etc/ld.so.conf.d/cuda.conf; ldconfig}

# Firewalls, names and routes

firewall-blocks-slurmd:
  what: A node's firewall refuses slurmd's port.
  symptom: no output
  conf: {MessageTimeout: 3}
  plant: {victim: firewall 'tcp dport 6818 reject with tcp reset'}

firewall-blocks-controller:
  what: The head node's firewall refuses one node, which so cannot create steps.
  symptom: Unable to contact slurm controller
  conf: {MessageTimeout: 3}
  plant: {head: firewall "ip saddr $victim_ip tcp dport 6817 reject with tcp reset"}

firewall-admits-only-daemons:
  what: A node's firewall admits SSH and Slurm's daemons, and no port of a job.
  symptom: ranks did not start|Connection refused|Communication connection failure
  long: true
  conf: {MessageTimeout: 3}
  plant:
    victim: firewall 'iifname != lo ct state new tcp dport != { 22, 6817-6819 } reject with tcp reset'

firewall-confines-users:
  what: A rule that should keep users off the internet keeps them off the other nodes too.
  symptom: Connection refused
  plant:
    victim: |
      nft 'add chain inet filter output { type filter hook output priority 0; }'
      nft 'add rule inet filter output meta skuid >= 1000 oifname != lo ct state new tcp dport != 6817-6819 reject'

own-name-on-loopback:
  what: The installer put the node's name on 127.0.1.1.
  symptom: Connection refused
  plant: {victim: sed -i "s/^$victim_ip /127.0.1.1 /" /etc/hosts}

peer-missing-from-hosts:
  what: A node's /etc/hosts lacks a newer node.
  symptom: name resolution|find (an )?address
  long: true
  conf: {MessageTimeout: 3}
  plant: {victim: sed -i "/ $other$/d" /etc/hosts}

peer-address-stale:
  what: A node's /etc/hosts has another machine's address for its peer.
  symptom: Communication connection failure|Connection refused|ranks did not start
  conf: {MessageTimeout: 3}
  plant: {victim: sed -i "s/^$other_ip /10.10.0.1 /" /etc/hosts}

hosts-private:
  what: Only root can read /etc/hosts on a node.
  symptom: name resolution
  long: true
  conf: {MessageTimeout: 3}
  plant: {victim: chmod 600 /etc/hosts}

hostname-reset:
  what: A DHCP lease renamed the node under its running slurmd.
  symptom: name resolution
  plant: {victim: hostname dhcp-17}

route-to-peer-blocked:
  what: A ban left a node with no route to its peer.
  symptom: Communication connection failure|No route to host|ranks did not start
  conf: {MessageTimeout: 3}
  plant: {victim: ip route add unreachable $other_ip}

neighbour-entry-stale:
  what: A static ARP entry outlived the peer's network card.
  symptom: Communication connection failure|timed out|ranks did not start
  conf: {MessageTimeout: 3}
  plant: {victim: "ip neigh replace $other_ip lladdr 02:00:00:00:00:01 nud permanent dev eth0"}

jumbo-frames-without-the-switch:
  what: The nodes send jumbo frames, which the switch drops.
  symptom: Task launch .* failed|timed out|ranks did not start
  conf: {MessageTimeout: 3}
  # A virtual cable lets packets of any size through unless they are cut into frames first.
  plant: {compute: ip link set eth0 mtu 9000 gso_max_segs 1}
