- id: firewall.allow.PROTO:PORTS:SOURCES
  judges: >-
    Every such connection carries data both ways, under the running and the saved rules. A failure names each rule, and
    the packets and ports that it blocks.
  why: A dropped connection shows only as a rendezvous that times out.
  apply: Adds an accept ahead of a block in the input chain.
  keys: [allow]

- id: firewall.deny.PROTO:PORTS:SOURCES
  judges: None brings data in, from any source port, now or after the next boot.
  why: Services such as Ray run code for whoever can connect.
  apply: Adds a drop for new connections; open ones go on.
  keys: [deny]
