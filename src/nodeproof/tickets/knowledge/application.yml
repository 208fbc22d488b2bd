causes:
  application:
    title: The job's own code or script failed
    fault: application
    explanation: The error comes from the job's code, data, packages or launch options, not from the nodes.
    workaround: >-
      Start at the lines shown, on the rank that failed first; the other ranks' errors follow from it. A run on one
      GPU often gives a clearer message.
    explains: [firewall, rdma-link, time-limit, slurm-gres]
    signs:
      - weight: 7
        match:
          - (CUDA|HIP) (|error |failure |failure 2 )out of memory
          - (CUDA_ERROR_OUT_OF_MEMORY|cudaErrorMemoryAllocation|OOM when allocating tensor|RESOURCE_EXHAUSTED out of memory)
          - (device-side assert triggered|CUBLAS_STATUS_ALLOC_FAILED)
          - (duplicate GPU detected|multiple ranks are using the same GPU|invalid device ordinal)
          - (detected mismatch between collectives|collective mismatch error|mismatch in rank count)
          - expected to have finished reduction in the prior iteration
          - DDP expects same model across all ranks
          - (shapes cannot be multiplied|size mismatch for|must match the size of tensor)
          - expected all tensors to be on the same device
          - environment variable * (|* )expected but not set
          - batch script contains DOS line breaks
          - does not look like a batch script
          - (CPU count per node|memory specification) can not be satisfied
          - (invalid partition|invalid account or account/partition|invalid qos) (specified|combination|specification|name)
      - weight: 6
        match:
          - <SyntaxError>
          - <IndentationError:>
          - <TabError:>
          - <NameError:>
          - <UnboundLocalError:>
          - <TypeError:>
          - <KeyError:>
          - <IndexError:>
          - <AttributeError:>
          - <ZeroDivisionError:>
          - <ModuleNotFoundError:>
          - <FileNotFoundError:>
          - <NotImplementedError>
          - <RecursionError:>
          - <UnicodeDecodeError:>
          - <JSONDecodeError:>
          - <UnpicklingError:>
          - <PicklingError:>
          - ImportError cannot import name
          - no module named
          - error (unrecognized arguments|the following arguments are required)
          - can't open file ... no such file
          - (syntax error near unexpected token|unexpected EOF while looking for matching|bad interpreter)
          - execve ... no such file or directory
          - error(s) in loading state_dict
          - modified by an inplace operation
        unless:
          - (UserWarning|FutureWarning|DeprecationWarning|warning|except|raise)
      - weight: 4
        match:
          - <ValueError:>
          - <AssertionError>
          - <ImportError:>
          - <RayTaskError(>
          - line * ... command not found
          - libdevice not found
          - cannot dlopen some GPU libraries
          - (libcudart|libcudnn|libcublas|libcusparse) so ... cannot open shared object
          - illegal memory access
          - Xid PCI * * * (13|31|43)
          - RuntimeError (shape|expected|given groups|stack expects|the size of|index|sizes of tensors|element 0)
        unless:
          - (UserWarning|FutureWarning|DeprecationWarning|warning|except|raise)
          - (NCCL|NVML|no GPUs found|timed out|timeout|connect)
      - weight: 4
        in_own_code: true
        match: [<Error:>, <Exception:>]
        unless:
          - (NCCL|NVML|CUDA|cuDNN|cuBLAS|GPU|gloo|MPI|UCX|errno|OSError|DistBackendError|DistNetworkError|DistStoreError)
          - (timed out|timeout|connect|connection|socket|killed|exited)
