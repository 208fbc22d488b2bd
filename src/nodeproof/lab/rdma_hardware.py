"""A stand-in InfiniBand card, as sysfs shows one."""

from nodeproof.lab.node_files import Files, plain


def files(address: str) -> Files:
    port = {"state": "4: ACTIVE", "phys_state": "5: LinkUp", "rate": "200 Gb/sec (4X HDR)", "link_layer": "InfiniBand"}
    return plain({f"/lab/sys/class/infiniband/mlx5_0/ports/1/{name}": f"{value}\n" for name, value in port.items()})
