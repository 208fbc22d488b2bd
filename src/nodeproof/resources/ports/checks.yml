- id: ports.ephemeral
  judges: >-
    That the firewall lets the job networks reach the running range and the role's, less the reserved ports.
  lint: The role's range, or the kernel's default 32768-60999.
  why: NCCL, gloo and srun listen on any of them, so jobs hang at random.
  keys: [sysctl.NAME, firewall.allow]

- id: ports.srun
  judges: >-
    That the firewall lets the job networks reach `SrunPortRange` in the node's slurm.conf, and the role's.
  lint: >-
    `slurm.srun_port_range`.
  why: Tasks cannot connect back to srun.
  keys: [slurm.srun_port_range, firewall.allow]

- id: ports.slurmctld
  judges: >-
    That the firewall lets the job networks reach slurmctld's port in slurm.conf, on the controller.
  why: Nodes go down, and jobs do not start.
  keys: [firewall.allow]

- id: ports.slurmd
  judges: >-
    That the firewall lets the job networks reach slurmd's port in slurm.conf, where it runs.
  why: Nodes go down, and jobs do not start.
  keys: [firewall.allow]

- id: ports.slurmdbd
  judges: >-
    That the firewall lets the job networks reach slurmdbd's port in slurm.conf, where it runs. It is
    left out if `AccountingStorageHost` is localhost.
  why: Nodes go down, and jobs do not start.
  keys: [firewall.allow]

- id: ports.slurm
  judges: >-
    That Slurm's ports are known. It is `unknown` if slurm.conf cannot be read.
  lint: Fails if no host admits a daemon port; warns of a host that admits none.
  why: Slurm's ports may be blocked unnoticed.
  keys: [slurm, slurm.conf_path]

- id: ports.fixed
  judges: >-
    That the firewall lets the job networks reach the site's own service ports.
  lint: The same, from the roles.
  why: Workers cannot reach a rendezvous or a scheduler.
  keys: [fixed, firewall.allow]

- id: ports.reserved
  judges: >-
    Warns of fixed ports inside the ephemeral range that `ip_local_reserved_ports` lacks: Slurm's daemons',
    `ports.fixed`, NFS 2049, Ray 6379, torchrun 29400 and 29500.
  lint: The same, from the roles.
  why: A client may take the port before its service starts.
  keys: [fixed, sysctl.NAME]
