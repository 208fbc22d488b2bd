- id: limits.KEY
  judges:
    - What an ordinary user's [SSH login](#logins) gets, soft and hard.
    - The running slurmd, whose limits jobs inherit.
    - >-
      slurmd's unit and drop-ins: as loaded, on disk, and after the next boot.
  why: Too little `memlock` fails `ibv_reg_mr`; too few `nofile` stops large jobs.
  apply:
    - For logins, writes a file in `/etc/security/limits.d` that sorts last.
    - >-
      For the running slurmd, runs `prlimit`. There is no restart; running jobs keep their limits.
    - For its unit, writes a drop-in that sorts last, then `systemctl daemon-reload`.
  keys: [KEY]

- id: limits.KEY.propagation
  judges: What jobs take along from the shell that submits them. Reported once, on the controller.
  why: A login node's low limit overrides the compute node's.
  apply: Stops that limit's propagation in every `slurm.conf`, then `scontrol reconfigure`.
  keys: [KEY]
