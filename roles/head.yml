# The Slurm controller and login node. srun and rendezvous servers listen here, so it needs base's ports too.
extends: [base]

vars:
  slurm_policy: # null on a cluster without Slurm
    sharing: shared # or per-user, or exclusive
    default_mem_per_cpu_mb: 4096 # with no default, a job without --mem takes all of a node's memory
    # gres: true # every GPU is a GRES; left out, this is judged where slurm.conf has GresTypes=gpu
    # constrain_devices: true # a job can open only the GPUs that it was given

slurm: "{{ slurm_policy }}"

firewall:
  deny:
    - {ports: [111, 6379], from: 0.0.0.0/0} # rpcbind and Ray; base's allow still admits the cluster to Ray
