- id: kernel.version
  passes: The running kernel and the default entry's are in range.
  why: The GPU and RDMA drivers are built for one kernel.
  apply: >-
    `reboot`, if only the running one is not.
  keys: [version]

- id: kernel.arguments.WORD
  passes: It is in `/proc/cmdline`, in the default entry, and still there after the next `update-grub`.
  why: Some, such as the IOMMU's, decide whether GPUDirect works.
  apply: >-
    `grubby` where it is installed, else `/etc/default/grub.d/zz-nodeproof.cfg` and `update-grub`; then `reboot`, if the
    running kernel differs.
  keys: [arguments]

- id: kernel.without.WORD
  passes: It is in neither `/proc/cmdline` nor the default entry, and the next `update-grub` does not add it.
  why: Some, such as the IOMMU's, decide whether GPUDirect works.
  apply: As for `kernel.arguments`.
  keys: [without]
