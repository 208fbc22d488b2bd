#!/bin/sh
# The way into a VM node that nothing done to the node can close: a second sshd, on a network card of its own, in
# network and mount namespaces of its own. The node's firewall, sysctls, sshd and PAM have no say in it.
set -e
nsenter --target 1 --net ip link set control netns $$
ip address add "$1" dev control
ip link set control up
mount -t tmpfs -o mode=755 control /run
mkdir /run/sshd
exec /usr/sbin/sshd -D -f /lab/control/sshd_config
