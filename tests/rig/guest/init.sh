#!/bin/busybox sh
# shellcheck shell=dash
# The guest's initramfs: makes a root from the outer machine's files under a throw-away overlay.
set -e
/bin/busybox --install -s /bin
for module in /modules/*; do insmod "$module"; done

share() {
    mkdir -p "$2"
    mount -t 9p -o "trans=virtio,version=9p2000.L,msize=512000,$3" "$1" "$2"
}
fresh() {
    mkdir -p "$2"
    mount -t "$1" "$1" "$2"
}

share root /outer ro,cache=loose
fresh tmpfs /changes
mkdir /changes/upper /changes/work /root-to-be
mount -t overlay -o lowerdir=/outer,upperdir=/changes/upper,workdir=/changes/work overlay /root-to-be
cd /root-to-be
share modules usr/lib/modules ro,cache=loose
share shared belay-shared rw
fresh proc proc
fresh sysfs sys
fresh devtmpfs dev
fresh devpts dev/pts
fresh tmpfs run
fresh tmpfs belay-tmp
exec switch_root . /bin/bash /belay-shared/boot.sh
