# A GPU node on InfiniBand.
extends: [gpu-compute]

rdma:
  devices:
    mlx5_0: {state: active, link_layer: infiniband, min_rate_gbps: 200}

nccl:
  conf:
    NCCL_SOCKET_IFNAME: ib0
