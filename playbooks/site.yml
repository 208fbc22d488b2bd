- hosts: login
  roles: [head]

- hosts: gpu_ib
  roles: [gpu-ib]
  serial: [1, 25%]
  verify: [job]

- hosts: gpu_roce
  roles: [gpu-roce]
  serial: [1, 25%]
  verify: [job]
