causes:
  slurm-auth:
    title: Slurm's daemons do not trust each other
    fault: cluster
    explanation: A credential was refused. MUNGE is not running, the nodes' keys differ, or their clocks are apart.
    admin: >-
      Run `munge -n | ssh NODE unmunge`. Give all nodes one munge.key and the same user ids, synchronise their
      clocks, and restart munge and slurmd.
    workaround: Avoid the node with --exclude.
    explains: [firewall, node-failure]
    signs:
      - weight: 9
        match:
          - munge (decode|encode) failed
          - (munge|unmunge|munged|auth/munge) ... (invalid|expired|rewound|replayed) credential
          - (invalid|expired) (job|authentication) credential
          - (protocol authentication error|job credential expired|check for out of sync clocks)
          - failed to (access|connect to) ... munge.socket
          - if munged is up restart
          - (failed to start munge|munge.service failed|munged error)
      - weight: 4
        match: zero bytes were transmitted or received

  slurm-gres:
    title: Slurm did not give the job its GPUs
    fault: cluster
    explanation: >-
      Slurm's idea of the node's GPUs differs from the hardware or from the request, or the job asked for none and
      so sees none.
    admin: Make GresTypes, the node's Gres= and gres.conf agree with nvidia-smi, then resume the node.
    workaround: Ask for GPUs with --gres=gpu:N, using a partition, type and count that `sinfo -o "%P %G"` lists.
    signs:
      - weight: 8
        match:
          - invalid generic resource
          - gres/gpu ... count (reported lower|too low|changed|mismatch)
          - gres ... (count reported lower than configured|ignoring file-less GPU|lacks File parameter)
          - ignoring file-less GPU
          - gres.conf ... (can't stat|does not exist|no such file|invalid)
          - (can't stat|waiting for) gres.conf file
          - invalid (gres|TRES|trackable resource TRES) specification
      - weight: 5
        match:
          - requested node configuration is not available
      - weight: 4
        match:
          - (no CUDA GPUs are available|no CUDA-capable device is detected|CUDA_ERROR_NO_DEVICE|cudaErrorNoDevice)
          - (no devices were found|only supported with GPUs no GPUs found)
          - CUDA_VISIBLE_DEVICES NoDevFiles

  slurm-sharing:
    title: A small job takes a whole node
    fault: cluster
    explanation: >-
      Slurm gives out whole nodes, or gives a job without --mem all of a node's memory, so others wait while CPUs
      and GPUs are idle.
    admin: >-
      Use select/cons_tres with a default memory per CPU, and no OverSubscribe=EXCLUSIVE on the partition (role keys
      `slurm.sharing`, `slurm.default_mem_per_cpu_mb`).
    workaround: Always give --mem, and leave out --exclusive.
    signs:
      - weight: 4
        match:
          - SelectType select/linear
          - (OverSubscribe|Shared) EXCLUSIVE
          - DefMemPerNode UNLIMITED
      - weight: 3
        match:
          - <(Resources)>
          - reason resources
        not_given: finished

  time-limit:
    title: The job reached its time limit
    fault: application
    explanation: Slurm ended the job when the time it had asked for was up. A job that hangs also ends this way.
    admin: Look for a hang only if the job's output stopped long before the end.
    workaround: Ask for more with --time, or save checkpoints and continue in another job.
    signs:
      - weight: 5
        match:
          - due to time limit
          - (time limit exhausted|has exceeded its time limit|TERM_RUNLIMIT)
          - job killed walltime ... exceeded
          - State TIMEOUT

  node-failure:
    title: A node failed under the job
    fault: cluster
    explanation: Slurm gave up on a node of the job. It crashed, rebooted, lost its network or failed its prolog.
    admin: See the reason in `sinfo -R`, then the node's slurmd and kernel logs and its BMC's event log.
    workaround: Resubmit from the last checkpoint; --requeue does so by itself.
    explains: [firewall, rdma-link]
    signs:
      - weight: 7
        match:
          - (due to node failure|srun error node failure on)
          - (prolog failure on node|prolog failed|prolog error|nodes * are still not ready)
