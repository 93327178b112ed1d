#!/bin/bash
# Prints the path of a folder with a kernel, an initramfs and a root disk that holds this machine's
# own release of the distribution. The first call builds it in the cache, from apt's sources.
set -euo pipefail
shopt -s nullglob
PATH=$PATH:/usr/sbin:/sbin

here=$(dirname "$(readlink -f "$0")")
kernel=$("$here/../../rig/guest/fetch-kernel.sh")
cache=$(dirname "$kernel")
image=$cache/image-$({ echo "$kernel" && cat "$here"/*; } | sha256sum | cut -c 1-12)

packages=systemd-sysv,systemd-resolved,udev,dbus,kmod,network-manager
packages+=,iproute2,e2fsprogs,xfsprogs,fdisk

bootstrap() {
    local codename sources
    # shellcheck source=/dev/null
    codename=$(. /etc/os-release && echo "$VERSION_CODENAME")
    sources=(/etc/apt/sources.lis[t] /etc/apt/sources.list.d/{debian,ubuntu}*.{list,sources})
    apt-config dump Acquire >apt.conf
    mmdebstrap --quiet --variant=apt --include="$packages" --aptopt=apt.conf \
        --dpkgopt=force-unsafe-io "$codename" root "${sources[@]}"
    rm root/etc/apt/apt.conf.d/99mmdebstrap root/etc/dpkg/dpkg.cfg.d/99mmdebstrap
}

configure() {
    cp -a "$kernel/modules" root/usr/lib/
    install "$here/shell.sh" root/usr/local/sbin/test-shell
    install -m 644 "$here/test-shell.service" root/etc/systemd/system/
    install -m 644 "$here/80-dhcp.network" root/etc/systemd/network/
    install -d root/mnt/packages
    echo blank >root/etc/hostname
    echo '/dev/vda / ext4 defaults 0 0' >root/etc/fstab
    ln -sf ../run/systemd/resolve/stub-resolv.conf root/etc/resolv.conf
    systemd-machine-id-setup --root root
    # A boot masks the network manager that it does not want.
    systemctl --quiet --root root enable test-shell systemd-networkd NetworkManager
    # These only make an emulated boot slower.
    systemctl --quiet --root root mask getty.target timers.target e2scrub_reap ldconfig
    touch root/etc/.updated root/var/.updated
}

make_initramfs() {
    local module number=100
    mkdir -p initramfs/{bin,modules}
    cp /bin/busybox initramfs/bin/
    install "$here/init.sh" initramfs/init
    modprobe -d root -S "$(ls "$kernel/modules")" --show-depends -a virtio_pci virtio_blk ext4 |
        awk '$1 == "insmod" && !seen[$2]++ { print $2 }' |
        while read -r module; do
            cp "$module" "initramfs/modules/$((number++))-$(basename "$module")"
        done
    (cd initramfs && find . | busybox cpio -o -H newc) >initrd
}

exec 9>"$cache/image.lock"
flock 9
if [ ! -d "$image" ]; then
    rm -rf --one-file-system "$cache"/image-*
    mkdir "$cache/image-draft"
    cd "$cache/image-draft"
    {
        bootstrap
        configure
        make_initramfs
        mkfs.ext4 -q -d root root.img 3G
    } >&2
    cp "$kernel/vmlinuz" .
    rm -rf --one-file-system root initramfs apt.conf
    mv "$cache/image-draft" "$image"
fi
echo "$image"
