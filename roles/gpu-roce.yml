# A GPU node on RoCE.
extends: [gpu-compute]

vars:
  roce_interface: ens1f0np0

packages:
  rdma-core: present

rdma:
  # gpu_direct: any # DMA-BUF, or else nvidia_peermem, which apply loads
  devices:
    mlx5_0:
      state: active
      link_layer: ethernet
      min_rate_gbps: 100
      roce_version: 2
      # These two must match the switches:
      # mtu: 4200
      # traffic_class: 106 # and NCCL_IB_TC below

nccl:
  conf:
    # A leading = asks for exact names. Without it, mlx5_1 would select mlx5_10 too.
    NCCL_SOCKET_IFNAME: "={{ roce_interface }}"
    NCCL_IB_HCA: =mlx5_0
    # NCCL_IB_GID_INDEX is best left unset: from 2.21.5, NCCL finds the RoCE v2 address itself.
