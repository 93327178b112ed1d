#!/bin/busybox sh
# shellcheck shell=dash
# The initramfs: mounts the first disk and hands over to systemd.
/bin/busybox --install -s /bin
# One that needs a processor feature may refuse to load; another then does its job.
for module in /modules/*; do insmod "$module" 2>/dev/null; done
mkdir -p /dev /root
mount -t devtmpfs devtmpfs /dev
until [ -b /dev/vda ]; do sleep 0.1; done
mount -t ext4 /dev/vda /root
exec switch_root /root /sbin/init
