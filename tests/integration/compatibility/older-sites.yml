example:
  files:
    roles/base.yml: |
      vars:
        ephemeral_ports: 2048-65000
        job_nets: ["{{ cluster_net }}", "{{ ib_net }}"]

      sysctl:
        net.ipv4.ip_local_port_range: "{{ ephemeral_ports }}"
        net.ipv4.ip_local_reserved_ports: 2049,6379,6817-6819,28028,29400,29500

      network:
        hostname: routable
        cluster_subnet: "{{ job_nets }}"
        max_clock_skew_s: 10

      ports:
        fixed: [29400, 29500]

      firewall:
        allow:
          - {ports: "{{ ephemeral_ports }}", from: "{{ job_nets }}"}
    roles/gpu-compute.yml: |
      extends: [base]

      vars:
        gpu_count: 8
        memlock: unlimited
        nofile: 131072

      limits:
        memlock: "{{ memlock }}"
        nofile: "{{ nofile }}"

      gpu:
        count: "{{ gpu_count }}"
        driver: ">=550.54"
        cuda: ">=12.4,<13"
        persistence_mode: true
        mig: false

      nccl:
        version: ">=2.21"


      critical: [gpu.*, rdma.*]
      warn_only: [gpu.cuda]
    roles/gpu-ib.yml: |
      extends: [gpu-compute]

      packages:
        rdma-core: present

      rdma:
        max_counter_growth: {symbol_error: 100, link_downed: 2}
        devices:
          mlx5_0: {state: active, link_layer: infiniband, min_rate_gbps: 200}

      nccl:
        conf:
          NCCL_SOCKET_IFNAME: ib0
    roles/gpu-roce.yml: |
      extends: [gpu-compute]

      vars:
        roce_interface: ens1f0np0

      packages:
        rdma-core: present

      rdma:
        devices:
          mlx5_0:
            state: active
            link_layer: ethernet
            min_rate_gbps: 100
            roce_version: 2

      nccl:
        conf:
          NCCL_SOCKET_IFNAME: "={{ roce_interface }}"
          NCCL_IB_HCA: =mlx5_0
    roles/head.yml: |
      extends: [base]

      vars:
        slurm_policy:
          sharing: shared
          default_mem_per_cpu_mb: 4096

      slurm: "{{ slurm_policy }}"

      firewall:
        deny:
          - {ports: [111, 6379], from: 0.0.0.0/0}
    playbooks/site.yml: |
      - hosts: login
        roles: [head]

      - hosts: gpu_ib
        roles: [gpu-ib]
        serial: [1, 25%]

      - hosts: gpu_roce
        roles: [gpu-roce]
        serial: [1, 25%]
    inventory/group_vars/all.yml: |+
      cluster_net: 10.10.0.0/16
      ib_net: 10.20.0.0/16

    inventory/hosts.ini: |2

      [login]
      head.example

      [gpu_ib]
      cn[01-04].example

      [gpu_roce]
      rn[01-02].example

      [compute:children]
      gpu_ib
      gpu_roce
  roles:
    rn01.example:
      names: [base, gpu-compute, gpu-roce]
      specs:
        sysctl: {net.ipv4.ip_local_port_range: 2048 65000, net.ipv4.ip_local_reserved_ports: '2049,6379,6817-6819,28028,29400,29500'}
        network:
          hostname: routable
          cluster_subnet: [10.10.0.0/16, 10.20.0.0/16]
          max_clock_skew_s: 10.0
        ports:
          fixed:
            spans:
            - [29400, 29400]
            - [29500, 29500]
        firewall:
          allow:
          - ports:
              spans:
              - [2048, 65000]
            sources: [10.10.0.0/16, 10.20.0.0/16]
        limits: {memlock: .inf, nofile: 131072}
        gpu:
          count: 8
          driver:
            bounds:
            - ['>=', '550.54']
          cuda:
            bounds:
            - ['>=', '12.4']
            - [<, '13']
          persistence_mode: true
          mig: false
        nccl:
          version:
            bounds:
            - ['>=', '2.21']
          conf: {NCCL_SOCKET_IFNAME: =ens1f0np0, NCCL_IB_HCA: =mlx5_0}
        packages:
          rdma-core: {}
        rdma:
          devices:
            mlx5_0: {link_layer: ethernet, min_rate_gbps: 100.0, roce_version: 2}
        slurm: {sharing: shared, default_mem_per_cpu_mb: 4096}
      warn_only: [gpu.cuda]
      critical: [gpu.*, rdma.*]
    cn01.example:
      names: [base, gpu-compute, gpu-ib]
      specs:
        sysctl: {net.ipv4.ip_local_port_range: 2048 65000, net.ipv4.ip_local_reserved_ports: '2049,6379,6817-6819,28028,29400,29500'}
        network:
          hostname: routable
          cluster_subnet: [10.10.0.0/16, 10.20.0.0/16]
          max_clock_skew_s: 10.0
        ports:
          fixed:
            spans:
            - [29400, 29400]
            - [29500, 29500]
        firewall:
          allow:
          - ports:
              spans:
              - [2048, 65000]
            sources: [10.10.0.0/16, 10.20.0.0/16]
        limits: {memlock: .inf, nofile: 131072}
        gpu:
          count: 8
          driver:
            bounds:
            - ['>=', '550.54']
          cuda:
            bounds:
            - ['>=', '12.4']
            - [<, '13']
          persistence_mode: true
          mig: false
        nccl:
          version:
            bounds:
            - ['>=', '2.21']
          conf: {NCCL_SOCKET_IFNAME: ib0}
        packages:
          rdma-core: {}
        rdma:
          devices:
            mlx5_0: {link_layer: infiniband, min_rate_gbps: 200.0}
          max_counter_growth: {symbol_error: 100, link_downed: 2}
        slurm: {sharing: shared, default_mem_per_cpu_mb: 4096}
      warn_only: [gpu.cuda]
      critical: [gpu.*, rdma.*]
    head.example:
      names: [base, head]
      specs:
        sysctl: {net.ipv4.ip_local_port_range: 2048 65000, net.ipv4.ip_local_reserved_ports: '2049,6379,6817-6819,28028,29400,29500'}
        network:
          hostname: routable
          cluster_subnet: [10.10.0.0/16, 10.20.0.0/16]
          max_clock_skew_s: 10.0
        ports:
          fixed:
            spans:
            - [29400, 29400]
            - [29500, 29500]
        firewall:
          allow:
          - ports:
              spans:
              - [2048, 65000]
            sources: [10.10.0.0/16, 10.20.0.0/16]
          deny:
          - ports:
              spans:
              - [111, 111]
              - [6379, 6379]
            sources: [0.0.0.0/0]
        slurm: {sharing: shared, default_mem_per_cpu_mb: 4096}
bandwidth-1:
  files:
    roles/shown.yml: |
      bandwidth:
        - {scope: node, collective: all-reduce, size: 1G, algorithm: auto, min_bus_gbs: 200}
        - {scope: pairs, collective: all-reduce, size: 1G, algorithm: ring, min_bus_gbs: 20}
    playbooks/site.yml: '- {hosts: "all[0]", roles: [shown]}'
  roles:
    head.example:
      names: [shown]
      specs:
        bandwidth:
        - {scope: node, collective: all-reduce, size: 1073741824, algorithm: auto, min_bus_gbs: 200.0}
        - {scope: pairs, collective: all-reduce, size: 1073741824, algorithm: ring, min_bus_gbs: 20.0}
commands-1:
  files:
    roles/shown.yml: |
      commands:
        munge-works: munge -n | unmunge
        governor:
          check: sort -u /sys/devices/system/cpu/cpu*/cpufreq/scaling_governor
          output: performance
          fix: [cpupower, frequency-set, -g, performance]
          undo: [cpupower, frequency-set, -g, powersave]
    playbooks/site.yml: '- {hosts: "all[0]", roles: [shown]}'
  roles:
    head.example:
      names: [shown]
      specs:
        commands:
          munge-works:
            check: [sh, -ec, munge -n | unmunge]
          governor:
            check: [sh, -ec, sort -u /sys/devices/system/cpu/cpu*/cpufreq/scaling_governor]
            output: performance
            fix: [cpupower, frequency-set, -g, performance]
            undo: [cpupower, frequency-set, -g, powersave]
files-1:
  files:
    roles/shown.yml: |
      files:
        /etc/motd: {content: "Managed node\n", mode: "0644"}
        /etc/sudoers.d/ops: {template: ops.j2, mode: "0440", validate: visudo -cf %s}
        /etc/munge/munge.key: {owner: munge, mode: "0400"}
        /etc/nologin: {state: absent}
    playbooks/site.yml: '- {hosts: "all[0]", roles: [shown]}'
    templates/ops.j2: text
  roles:
    head.example:
      names: [shown]
      specs:
        files:
          /etc/motd:
            content: |
              Managed node
            mode: 420
          /etc/sudoers.d/ops:
            rendered: text
            mode: 288
            validator: [visudo, -cf, '%s']
          /etc/munge/munge.key: {mode: 256, owner: munge}
          /etc/nologin: {state: absent}
firewall-1:
  files:
    roles/shown.yml: |
      firewall:
        allow:
          - {ports: 2048-65000, from: [10.10.0.0/16, "fd00:10::/64"]}
          - {ports: 123, proto: udp}
        deny:
          - {ports: [111, 6379], from: 0.0.0.0/0}
    playbooks/site.yml: '- {hosts: "all[0]", roles: [shown]}'
  roles:
    head.example:
      names: [shown]
      specs:
        firewall:
          allow:
          - ports:
              spans:
              - [2048, 65000]
            sources: [10.10.0.0/16, 'fd00:10::/64']
          - ports:
              spans:
              - [123, 123]
            proto: udp
          deny:
          - ports:
              spans:
              - [111, 111]
              - [6379, 6379]
            sources: [0.0.0.0/0]
gpu-1:
  files:
    roles/shown.yml: |
      gpu:
        count: 8
        model: H100
        driver: ">=550.54"
        cuda: ">=12.4,<13"
        persistence_mode: true
        nvlinks: 18
        environments: [/opt/conda/envs/train/bin/python]
    playbooks/site.yml: '- {hosts: "all[0]", roles: [shown]}'
  roles:
    head.example:
      names: [shown]
      specs:
        gpu:
          count: 8
          model: [H100]
          driver:
            bounds:
            - ['>=', '550.54']
          cuda:
            bounds:
            - ['>=', '12.4']
            - [<, '13']
          persistence_mode: true
          nvlinks: 18
          environments: [/opt/conda/envs/train/bin/python]
image-1:
  files:
    roles/shown.yml: |
      image: {managed_elsewhere: true}
    playbooks/site.yml: '- {hosts: "all[0]", roles: [shown]}'
  roles:
    head.example:
      names: [shown]
      specs:
        image: {managed_elsewhere: true}
kernel-1:
  files:
    roles/shown.yml: |
      kernel:
        version: ">=5.14.0-427,<5.15"
        arguments: [iommu=pt, numa_balancing=disable]
        without: [nosmt]
    playbooks/site.yml: '- {hosts: "all[0]", roles: [shown]}'
  roles:
    head.example:
      names: [shown]
      specs:
        kernel:
          version:
            bounds:
            - ['>=', 5.14.0-427]
            - [<, '5.15']
          arguments: [iommu=pt, numa_balancing=disable]
          without: [nosmt]
limits-1:
  files:
    roles/shown.yml: |
      limits:
        memlock: unlimited
        nofile: 131072
        stack: 16M
    playbooks/site.yml: '- {hosts: "all[0]", roles: [shown]}'
  roles:
    head.example:
      names: [shown]
      specs:
        limits: {memlock: .inf, nofile: 131072, stack: 16384}
modules-1:
  files:
    roles/shown.yml: |
      modules:
        rdma_ucm: loaded
        nouveau: absent
        nvidia:
          parameters: {NVreg_EnableStreamMemOPs: 1}
    playbooks/site.yml: '- {hosts: "all[0]", roles: [shown]}'
  roles:
    head.example:
      names: [shown]
      specs:
        modules:
          rdma_ucm: {}
          nouveau: {state: absent}
          nvidia:
            parameters: {NVreg_EnableStreamMemOPs: '1'}
mounts-1:
  files:
    roles/shown.yml: |
      mounts:
        /home: {source: "nfs1:/home", type: nfs, options: [hard, vers=4, _netdev], min_free: 5%}
        /scratch: mounted
        /gpfs: {type: gpfs, at_boot: false}
    playbooks/site.yml: '- {hosts: "all[0]", roles: [shown]}'
  roles:
    head.example:
      names: [shown]
      specs:
        mounts:
          /home:
            source: nfs1:/home
            type: nfs
            options: [hard, vers=4, _netdev]
            min_free: [5%, 0, 5.0]
          /scratch: {}
          /gpfs: {type: gpfs, at_boot: false}
nccl-1:
  files:
    roles/shown.yml: |
      network: {cluster_subnet: [10.10.0.0/16, 10.20.0.0/16]}
      nccl:
        version: ">=2.21"
        conf:
          NCCL_SOCKET_IFNAME: =ib0
          NCCL_IB_HCA: =mlx5_0,mlx5_1
    playbooks/site.yml: '- {hosts: "all[0]", roles: [shown]}'
  roles:
    head.example:
      names: [shown]
      specs:
        network:
          cluster_subnet: [10.10.0.0/16, 10.20.0.0/16]
        nccl:
          version:
            bounds:
            - ['>=', '2.21']
          conf: {NCCL_SOCKET_IFNAME: =ib0, NCCL_IB_HCA: '=mlx5_0,mlx5_1'}
network-1:
  files:
    roles/shown.yml: |
      network:
        hostname: routable
        cluster_subnet: [10.10.0.0/16, 10.20.0.0/16]
        interfaces:
          ib0: {state: up, mtu: 4092}
        max_clock_skew_s: 10
        min_shm_mb: 65536
    playbooks/site.yml: '- {hosts: "all[0]", roles: [shown]}'
  roles:
    head.example:
      names: [shown]
      specs:
        network:
          hostname: routable
          cluster_subnet: [10.10.0.0/16, 10.20.0.0/16]
          interfaces:
            ib0: {mtu: 4092}
          max_clock_skew_s: 10.0
          min_shm_mb: 65536
packages-1:
  files:
    roles/shown.yml: |
      packages:
        rdma-core: present
        telnet: absent
        cuda-toolkit-12-4: ">=12.4.1"
        libnccl2: {version: "2.21.5-1+cuda12.4", hold: true}
    playbooks/site.yml: '- {hosts: "all[0]", roles: [shown]}'
  roles:
    head.example:
      names: [shown]
      specs:
        packages:
          rdma-core: {}
          telnet: {state: absent}
          cuda-toolkit-12-4:
            version:
              bounds:
              - ['>=', 12.4.1]
          libnccl2:
            version:
              bounds:
              - ['', 2.21.5-1+cuda12.4]
            hold: true
ports-1:
  files:
    roles/shown.yml: |
      ports:
        fixed: [8786, 29400, 29500]
    playbooks/site.yml: '- {hosts: "all[0]", roles: [shown]}'
  roles:
    head.example:
      names: [shown]
      specs:
        ports:
          fixed:
            spans:
            - [8786, 8786]
            - [29400, 29400]
            - [29500, 29500]
rdma-1:
  files:
    roles/shown.yml: |
      rdma:
        modules: [ib_uverbs, ib_ipoib]
        gpu_direct: any
        acs: disabled
        max_counter_growth: {symbol_error: 100}
        devices:
          "mlx5_*": {count: 8, link_layer: infiniband, min_rate_gbps: 400, firmware: ">=28.39"}
          mlx5_bond_0: {link_layer: ethernet, roce_version: 2, traffic_class: 106, mtu: 4200}
    playbooks/site.yml: '- {hosts: "all[0]", roles: [shown]}'
  roles:
    head.example:
      names: [shown]
      specs:
        rdma:
          devices:
            mlx5_*:
              count: 8
              link_layer: infiniband
              min_rate_gbps: 400.0
              firmware:
                bounds:
                - ['>=', '28.39']
            mlx5_bond_0: {link_layer: ethernet, mtu: 4200, roce_version: 2, traffic_class: 106}
          modules: [ib_uverbs, ib_ipoib]
          gpu_direct: any
          acs: disabled
          max_counter_growth: {symbol_error: 100}
services-1:
  files:
    roles/shown.yml: |
      services:
        munge: running
        chrony:
          state: running
          enabled: true
          watch: [/etc/chrony]
          disruption: live
        slurmd:
          drop_ins:
            50-restart: |
              [Service]
              Restart=on-failure
    playbooks/site.yml: '- {hosts: "all[0]", roles: [shown]}'
  roles:
    head.example:
      names: [shown]
      specs:
        services:
          munge: {state: running}
          chrony:
            state: running
            enabled: true
            watch: [/etc/chrony]
            disruption: live
          slurmd:
            drop_ins:
              50-restart.conf: |
                [Service]
                Restart=on-failure
slurm-1:
  files:
    roles/shown.yml: |
      slurm:
        sharing: shared
        default_mem_per_cpu_mb: 4096
        partitions:
          benchmarks: {sharing: exclusive}
        srun_port_range: 60001-63000
        gres: true
        constrain_devices: true
    playbooks/site.yml: '- {hosts: "all[0]", roles: [shown]}'
  roles:
    head.example:
      names: [shown]
      specs:
        slurm:
          sharing: shared
          default_mem_per_cpu_mb: 4096
          partitions:
            benchmarks: {sharing: exclusive}
          srun_port_range:
            spans:
            - [60001, 63000]
          gres: true
          constrain_devices: true
sysctl-1:
  files:
    roles/shown.yml: |
      sysctl:
        net.ipv4.ip_local_port_range: 2048 65000
        net.ipv4.ip_local_reserved_ports: 6817-6819,29500
    playbooks/site.yml: '- {hosts: "all[0]", roles: [shown]}'
  roles:
    head.example:
      names: [shown]
      specs:
        sysctl: {net.ipv4.ip_local_port_range: 2048 65000, net.ipv4.ip_local_reserved_ports: '6817-6819,29500'}
uniform-1:
  files:
    roles/shown.yml: |
      uniform:
        ignore: [kernel, vbios]
    playbooks/site.yml: '- {hosts: "all[0]", roles: [shown]}'
  roles:
    head.example:
      names: [shown]
      specs:
        uniform:
          ignore: [kernel, vbios]
nightly-3:
  files:
    roles/shown.yml: |
      critical: [gpu.*, rdma.*]
    playbooks/site.yml: '- {hosts: "all[0]", roles: [shown]}'
  roles:
    head.example:
      names: [shown]
      specs: {}
      critical: [gpu.*, rdma.*]
secrets-1:
  files:
    roles/shown.yml: |
      secrets:
        munge_key: {file: ~/keys/munge.key}
        db_password: {command: pass show slurmdbd}
      files:
        /etc/munge/munge.key: {content: "{{ munge_key }}", owner: munge, mode: "0400"}
        /etc/slurm/slurmdbd.conf: {template: slurmdbd.conf.j2, owner: slurm}
        /etc/old.token: {state: absent, secret: true}
    playbooks/site.yml: '- {hosts: "all[0]", roles: [shown]}'
    templates/slurmdbd.conf.j2: text
  roles:
    head.example:
      names: [shown]
      specs:
        files:
          /etc/munge/munge.key: {content: '12345678', mode: 256, owner: munge}
          /etc/slurm/slurmdbd.conf: {rendered: text, owner: slurm}
          /etc/old.token: {state: absent, secret: true}
site-2:
  files:
    roles/shown.yml: |
      extends: [gpu-ib]
      gpu: {count: 4}
      nccl: {conf: null}
    playbooks/site.yml: '- {hosts: "all[0]", roles: [shown]}'
  roles:
    head.example:
      names: [base, gpu-compute, gpu-ib, shown]
      specs:
        sysctl: {net.ipv4.ip_local_port_range: 2048 65000, net.ipv4.ip_local_reserved_ports: '2049,6379,6817-6819,28028,29400,29500'}
        network:
          hostname: routable
          cluster_subnet: [10.10.0.0/16, 10.20.0.0/16]
          max_clock_skew_s: 10.0
        ports:
          fixed:
            spans:
            - [29400, 29400]
            - [29500, 29500]
        firewall:
          allow:
          - ports:
              spans:
              - [2048, 65000]
            sources: [10.10.0.0/16, 10.20.0.0/16]
        limits: {memlock: .inf, nofile: 131072}
        gpu:
          count: 4
          driver:
            bounds:
            - ['>=', '550.54']
          cuda:
            bounds:
            - ['>=', '12.4']
            - [<, '13']
          persistence_mode: true
          mig: false
        nccl:
          version:
            bounds:
            - ['>=', '2.21']
        packages:
          rdma-core: {}
        rdma:
          devices:
            mlx5_0: {link_layer: infiniband, min_rate_gbps: 200.0}
          max_counter_growth: {symbol_error: 100, link_downed: 2}
      warn_only: [gpu.cuda]
      critical: [gpu.*, rdma.*]
README-1:
  files:
    roles/shown.yml: |
      extends: [base]
      limits: {memlock: unlimited}
      firewall:
        allow: [{ports: 2048-65000, from: "{{ cluster_net }}"}]
      rdma:
        devices:
          mlx5_0: {state: active, link_layer: infiniband, min_rate_gbps: 200}
      gpu: {count: 8, driver: ">=550.54", cuda: ">=12.4,<13"}
    playbooks/site.yml: '- {hosts: "all[0]", roles: [shown]}'
  roles:
    head.example:
      names: [base, shown]
      specs:
        sysctl: {net.ipv4.ip_local_port_range: 2048 65000, net.ipv4.ip_local_reserved_ports: '2049,6379,6817-6819,28028,29400,29500'}
        network:
          hostname: routable
          cluster_subnet: [10.10.0.0/16, 10.20.0.0/16]
          max_clock_skew_s: 10.0
        ports:
          fixed:
            spans:
            - [29400, 29400]
            - [29500, 29500]
        firewall:
          allow:
          - ports:
              spans:
              - [2048, 65000]
            sources: [10.10.0.0/16, 10.20.0.0/16]
          - ports:
              spans:
              - [2048, 65000]
            sources: [10.10.0.0/16]
        limits: {memlock: .inf}
        rdma:
          devices:
            mlx5_0: {link_layer: infiniband, min_rate_gbps: 200.0}
        gpu:
          count: 8
          driver:
            bounds:
            - ['>=', '550.54']
          cuda:
            bounds:
            - ['>=', '12.4']
            - [<, '13']
