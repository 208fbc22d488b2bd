#!/bin/sh
# Shows a VM node's stand-in hardware where real hardware would be, beside the devices that the VM really has.
set -e
mkdir -p /lab/proc/driver /lab/sys/bus/pci/devices /lab/dev
cp -a /sys/bus/pci/devices/. /lab/sys/bus/pci/devices/
mount --bind /lab/sys/bus/pci/devices /sys/bus/pci/devices
mount --bind /lab/proc/driver /proc/driver
cp -a /lab/dev/. /dev/
