- id: mounts.PATH
  passes: >-
    It is mounted so, is not hidden by a later mount, is writable unless the role says `ro`, and fstab, an enabled mount
    unit or an automounter brings it back.
  why: Jobs miss their files, or fill the disk underneath.
  apply: Mounts it, then writes its fstab line; remounts for `ro`, `nosuid`, `size` and the like (`restart`).
  keys: [PATH, PATH.source, PATH.type, PATH.options, PATH.mount_point, PATH.at_boot]

- id: mounts.PATH.responds
  passes: >-
    `statfs` answers in time, and not with a stale handle or a lost connection.
  why: Jobs hang, and often cannot be killed.
  keys: [PATH.timeout]

- id: mounts.PATH.free
  passes: It has `min_free`, and is out of neither space nor inodes.
  why: Checkpoints fail to be written.
  keys: [PATH.min_free]
