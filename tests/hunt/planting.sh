# Read before each script that plants a change. $victim, $other, $victim_ip and $other_ip are set.
set -eu

await() {
    for _ in $(seq 300); do
        if eval "$1"; then return; fi
        sleep 0.2
    done
    echo "never came true: $1" >&2
    return 1
}

await_state() { await "sinfo -h -N -n $victim -o %T | grep -q $1"; }

restart_slurmd() {
    service slurmd restart
    await 'ss -Hltn sport = 6818 | grep -q .'
}

# A line in the drop-in of slurmd's unit.
slurmd_unit() {
    mkdir -p /etc/systemd/system/slurmd.service.d
    printf '[Service]\n%s\n' "$1" >/etc/systemd/system/slurmd.service.d/site.conf
    restart_slurmd
}

# Puts a directory, with its files, owner and mode, on a file system of its own with these options.
own_mount() {
    mount -t tmpfs -o "$2" tmpfs /mnt
    cp -a "$1/." /mnt
    mount --move /mnt "$1"
}

fill() {
    own_mount "$1" size=1m
    head -c 2M /dev/zero >"$1/filler" 2>/dev/null || true
}

profile() { echo "$1" >>/etc/profile.d/site.sh; }

firewall() { nft "insert rule inet filter input $1"; }

spank() {
    mkdir -p /etc/slurm/plugstack.conf.d
    echo "$1" >/etc/slurm/plugstack.conf.d/site.conf
}

# Like the toolkit's stub for linking: it loads, and cuInit returns CUDA_ERROR_STUB_LIBRARY.
cuda_stub() {
    mkdir -p /usr/local/cuda/lib64/stubs
    echo 'int cuInit(unsigned flags) { return 34; }' |
        gcc -shared -fPIC -Wl,-soname,libcuda.so.1 -x c -o /usr/local/cuda/lib64/stubs/libcuda.so.1 -
}
