# What every node needs for multi-node jobs to find each other.
vars:
  ephemeral_ports: 2048-65000
  job_nets: ["{{ cluster_net }}", "{{ ib_net }}"]

sysctl:
  # NCCL, gloo and srun all listen on ports from this range.
  net.ipv4.ip_local_port_range: "{{ ephemeral_ports }}"
  # Fixed ports inside the range, which a client could otherwise take first: NFS, Ray, Slurm, NCCL's RAS, torchrun.
  net.ipv4.ip_local_reserved_ports: 2049,6379,6817-6819,28028,29400,29500

network:
  hostname: routable # a name on 127.0.1.1 makes workers dial themselves
  cluster_subnet: "{{ job_nets }}"
  max_clock_skew_s: 10

ports:
  fixed: [29400, 29500] # torchrun's rendezvous

firewall:
  allow:
    - {ports: "{{ ephemeral_ports }}", from: "{{ job_nets }}"}
