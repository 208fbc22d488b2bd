# Starts one VM node inside the lab's namespaces. Its disk is a snapshot of the shared one, kept in the lab's memory.
# What the node has beyond the image travels in its initramfs, and is unpacked at the first boot.
set -e
node=$1 disk=$2
shift 2 # the rest is for QEMU
cd "$node"
chroot root sh -e /lab/install

kernel=$(readlink root/vmlinuz)
mkdir -p initramfs/dev initramfs/root initramfs/lib initramfs/modules
cp -aL root/usr/lib/klibc/bin initramfs/
cp -a root/usr/lib/klibc-*.so initramfs/lib/
ln -s . initramfs/usr
chroot root modprobe --set-version "${kernel#*vmlinuz-}" --show-depends --all crc32c_generic ext4 virtio_pci virtio_blk |
    while read -r _ module _; do
        [ -e "root$module" ] || continue # built in
        name=$(basename "$module" .xz)
        # A failure is a driver for an instruction set that the CPU lacks; one that matters stops the mount.
        [ -e "initramfs/modules/$name" ] || echo "insmod /modules/$name 2>/dev/null || true"
        chroot root xz --decompress --force --stdout "$module" >"initramfs/modules/$name"
    done >initramfs/load-modules
tar --create --numeric-owner --directory upper --file initramfs/node.tar .
cat >initramfs/init <<'INIT'
#!/bin/sh
set -e
export PATH=/bin
mount -t devtmpfs dev /dev
exec </dev/console >/dev/console 2>&1
. /load-modules
mount -t ext4 /dev/vda /root
[ -e /root/lab ] || chroot /root /bin/tar --extract --numeric-owner --directory / </node.tar
mount -o move /dev /root/dev
exec run-init /root /sbin/init
INIT
chmod +x initramfs/init
mv initramfs root/
chroot root sh -c 'cd /initramfs && find . | cpio --quiet --create --format newc' >initrd

TMPDIR=$node exec qemu-system-x86_64 -nodefaults -no-user-config -display none -daemonize -m 1024 \
    -kernel "root/$kernel" -initrd initrd -append 'root=/dev/vda rw console=ttyS0 quiet mitigations=off no_timer_check' \
    -drive "file=$disk,format=raw,if=virtio,snapshot=on,cache=unsafe" -device virtio-rng-pci "$@"
