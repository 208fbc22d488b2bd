- id: modules.NAME
  passes:
    - >-
      If `loaded`: it is built in; or it is loaded, not blacklisted, and loaded at boot by `modules-load.d`, rdma-core's
      `rdma.conf`, a boot argument or udev (it drives a PCI device), and the [kernel that boots
      next](gpu.md#the-next-boot) has it too.
    - >-
      If `absent`: it is not loaded, and `modprobe.d` or a boot argument forbids it.
  why:
    - >-
      If `loaded`: a module loaded by hand is gone after the next boot.
    - >-
      If `absent`: it may claim a device first, as nouveau does.
  apply:
    - >-
      If `loaded`: `modprobe`, and a line in `/etc/modules-load.d`.
    - >-
      If `absent`: blacklists it and rebuilds the initramfs; unloads it if idle (`restart`), else `reboot`.
  keys: [NAME.state]

- id: modules.NAME.PARAMETER
  passes: The module has the value, and the last `options` line or a boot argument sets it.
  why: The driver behaves differently now or after a boot.
  apply: An `options` line, and rebuilds the initramfs; writes to `/sys` if the parameter is writable, else `reboot`.
  keys: [NAME.parameters]
