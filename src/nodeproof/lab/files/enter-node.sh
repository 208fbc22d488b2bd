# Runs as the first process of a node's new namespaces: walls the node off from the host, then boots it.
set -e
root=$1
read -r pid _ </proc/self/stat # /proc is still the host's
echo "$pid"
read -r _ || true # EOF: the network interfaces are in place
cd "$root"

# Only net.ipv4, net.ipv6 and somaxconn are the node's own. The rest of /proc/sys and /sys is the host's.
mount -t proc proc proc
for own in net/ipv4 net/ipv6 net/core/somaxconn; do
    [ ! -e proc/sys/$own ] || mount --bind proc/sys/$own proc/sys/$own
done
mount --rbind proc/sys proc/sys
for shared in sys sysrq-trigger irq bus fs; do
    [ -e proc/$shared ] || continue
    [ $shared = sys ] || mount --bind proc/$shared proc/$shared
    mount -o remount,bind,ro proc/$shared
done
mount -t sysfs -o ro sysfs sys
mount -t tmpfs cgroup sys/fs/cgroup

# Stand-in hardware appears where real hardware would.
mkdir -p lab/sys/class/net lab/sys/bus/pci/devices lab/sys/module lab/proc/driver lab/dev
mount --bind lab/sys/bus sys/bus
mount --bind lab/sys/module sys/module
mount --bind sys/class/net lab/sys/class/net
mount --rbind lab/sys/class sys/class
mount --bind lab/proc/driver proc/driver

mount -t tmpfs -o mode=755 dev dev
for device in null zero full random urandom tty; do
    cp -a /dev/$device dev/$device
done
cp -a lab/dev/. dev/
mkdir dev/pts dev/shm
mount -t devpts -o newinstance,ptmxmode=666 devpts dev/pts
mount -t tmpfs shm dev/shm
ln -s pts/ptmx dev/ptmx
ln -s /proc/self/fd dev/fd
ln -s fd/0 dev/stdin
ln -s fd/1 dev/stdout
ln -s fd/2 dev/stderr

mkdir old-root
pivot_root . old-root
umount --lazy --no-mtab /old-root
rmdir /old-root
exec env -i PATH=/usr/sbin:/usr/bin setpriv --bounding-set=-sys_module,-sys_time,-sys_boot,-sys_rawio /lab/init
