- id: uniform.kernel
  judges: The running kernel, among all nodes.
  why: The node missed an upgrade or a reboot.
  keys: [ignore]

- id: uniform.driver
  judges: The loaded NVIDIA driver, among nodes that have one.
  why: A job may fail on this node alone.
  keys: [ignore]

- id: uniform.firmware
  judges: >-
    `fw_ver` of RDMA cards, among cards with the same `board_id`, or else the same name.
  why: A replaced card often keeps its old firmware.
  keys: [ignore]

- id: uniform.vbios
  judges: The VBIOS, among gPUs of the same model.
  why: Clocks and power limits may differ.
  keys: [ignore]

- id: uniform.nccl
  judges: The library that `nccl.library` or the loader gives, among nodes with an NVIDIA driver.
  why: Ranks with different versions may not work together.
  keys: [ignore]
