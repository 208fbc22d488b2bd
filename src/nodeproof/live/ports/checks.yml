- id: live.ports
  judges: That [real TCP connections](../live-ports.md) between the nodes get through.
  why: A firewall on the path is in no node's rules.
  keys: [ports.fixed, network.cluster_subnet]

- id: live.ports.names
  judges: That each node's name leads its peers to it.
  why: Ranks dial the wrong machine, or themselves.
  keys: [network.hostname]
