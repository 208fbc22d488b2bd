causes:
  shm-size:
    title: /dev/shm is too small
    fault: cluster
    explanation: >-
      NCCL and data loaders pass data through shared memory, and it ran out. A Docker container gets 64 MB unless
      it is told otherwise.
    admin: Enlarge /dev/shm, clear what earlier jobs left in it, and raise the container runtime's default.
    workaround: Give the container --shm-size=8g or --ipc=host, or use fewer data loader workers.
    explains: [storage, host-oom, application]
    signs:
      - weight: 8
        match:
          - error while creating shared memory segment
          - failed to extend /dev/shm
          - (insufficient|out of) shared memory
          - (/dev/shm|shared memory|shm|posix_fallocate) ... no space left on device
          - no space left on device ... /dev/shm
          - unable to write to file </torch
          - DataLoader worker ... bus error
          - (not enough|insufficient) ... (space|memory) ... /dev/shm
          - exceeds /dev/shm size
          - (shmget|shm_open) ... (no space left on device|cannot allocate memory)
        unless: (triton|OutOfResources|too many open files)
      - weight: 4
        match:
          - error while attaching to shared memory segment
          - /dev/shm has only * bytes available
          - (bus error|SIGBUS)
        not_given: finished

  open-files-limit:
    title: The job ran out of file descriptors
    fault: cluster
    explanation: Sockets and shared tensors each take a descriptor, and large jobs need far more than the usual 1024.
    admin: Raise nofile for logins and for slurmd (role key `limits.nofile`).
    workaround: Put `ulimit -n $(ulimit -Hn)` in the job script, or use fewer data loader workers.
    explains: [firewall, shm-size, application]
    signs:
      - weight: 9
        match:
          - (too many open files|EMFILE)
          - received 0 items of ancdata
      - weight: 4
        match: unable to open shared memory object ... in read-write mode
        unless: (no such file|permission denied)

  host-oom:
    title: The job ran out of host memory
    fault: application
    explanation: The job used more RAM (not GPU memory) than it asked for, or than the node has, and was killed.
    admin: Compare MaxRSS with ReqMem in sacct. If the job asked for nothing, see whether the default is too small.
    workaround: Ask for more with --mem, or use fewer data loader workers and processes per node.
    explains: [firewall, rdma-link, application]
    signs:
      - weight: 8
        match:
          - detected * oom-kill (event|events)
          - (invoked oom-killer|oom-kill constraint|OOMKilled|memory cgroup out of memory)
          - out of memory (kill|killed) process
          - srun ... out of memory
          - exceeded (job|step) memory limit
          - (job|step) ... exceeded memory limit
          - (killed due to the node running low on memory|RayOutOfMemoryError|killed due to memory pressure)
          - exceeded * memory budget
          - DefaultCPUAllocator (can't allocate|not enough) memory
          - "<MemoryError: Unable to allocate>"
      - weight: 8
        match: <OUT_OF_MEMORY>
        unless: (CUDA|CU|HIP|CUSPARSE|NVML)_ERROR
      - weight: 4
        match:
          - killed by signal killed
          - (signal 9 SIGKILL|terminated with signal SIGKILL|exited on signal 9)
          - exitcode -9
          - exits with return code -9
          - WTERMSIG 9
          - (std::bad_alloc|errno 12 cannot allocate memory)
          - line * * killed

  storage:
    title: A file system is full or failing
    fault: cluster
    explanation: The job could not read or write a file, because a disk or quota is full or a mount is broken.
    admin: Look at free space, inodes and quotas for the path, and at the mount on the node.
    workaround: Free some space, or write checkpoints and caches to another file system.
    signs:
      - weight: 7
        match:
          - (no space left on device|disk quota exceeded|stale file handle|stale NFS file handle)
          - errno (5 input/output error|108 cannot send after transport endpoint shutdown)
          - nfs server ... not responding
          - execve ... slurm_script no such file
        not_given: finished
