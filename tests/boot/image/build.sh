#!/bin/bash
# usage: build.sh IMAGE
# Prints the path of a folder with a kernel, an initramfs and a root disk that holds an installed
# distribution. The first call for each image builds it in the cache, from apt's sources.
set -euo pipefail
shopt -s nullglob
PATH=$PATH:/usr/sbin:/sbin

name=$1
here=$(dirname "$(readlink -f "$0")")
kernel=$("$here/../../rig/guest/fetch-kernel.sh")
cache=$(dirname "$kernel")
image=$cache/boot-$name-$({ echo "$kernel" && cat "$here"/*; } | sha256sum | cut -c 1-12)

# An image has this machine's own release, unless it names one of Debian's.
release=
packages=systemd-sysv,udev,dbus,kmod,iproute2
case $name in
standard) packages+=,systemd-resolved,network-manager,e2fsprogs,xfsprogs,fdisk ;;
ifupdown) packages+=,ifupdown,isc-dhcp-client ;;
ifupdown2) packages+=,ifupdown2 ;;
cloud) packages+=,systemd-resolved,netplan.io,cloud-init release=trixie ;;
*) echo "there is no image called $name" >&2 && exit 2 ;;
esac

bootstrap() {
    apt-config dump Acquire >apt.conf
    mmdebstrap --quiet --variant=apt --include="$packages" --aptopt=apt.conf --dpkgopt=force-unsafe-io "$@"
    rm root/etc/apt/apt.conf.d/99mmdebstrap root/etc/dpkg/dpkg.cfg.d/99mmdebstrap
}

install_own_release() {
    local codename
    # shellcheck source=/dev/null
    codename=$(. /etc/os-release && echo "$VERSION_CODENAME")
    bootstrap "$codename" root /etc/apt/sources.lis[t] /etc/apt/sources.list.d/{debian,ubuntu}*.{list,sources}
    cp -a "$kernel/modules" root/usr/lib/
    cp "$kernel/vmlinuz" .
}

# Its kernel is only unpacked, since installing it would build an initramfs that is never used.
# shellcheck disable=SC2016 # the hook's shell fills this in
install_other_release() {
    bootstrap --customize-hook='export APT_CONFIG=$MMDEBSTRAP_APT_CONFIG
        apt-cache depends linux-image-amd64 | grep -om 1 "linux-image-[0-9].*" | xargs apt-get download -qq' \
        "$release" root "$("$here/../../rig/debian-source.sh" "$release")"
    dpkg-deb --fsys-tarfile linux-image-*.deb | tar -x -C root ./boot ./usr/lib/modules
    rm linux-image-*.deb
    chroot root depmod "$(ls root/usr/lib/modules)"
    mv root/boot/vmlinuz-* vmlinuz
}

configure() {
    install "$here/shell.sh" root/usr/local/sbin/test-shell
    install -m 644 "$here/test-shell.service" root/etc/systemd/system/
    install -d root/mnt/packages
    echo blank >root/etc/hostname
    echo '/dev/vda / ext4 defaults 0 0' >root/etc/fstab
    rm -f root/etc/resolv.conf
    [[ $packages != *resolved* ]] || ln -s ../run/systemd/resolve/stub-resolv.conf root/etc/resolv.conf
    systemd-machine-id-setup --root root
    systemctl --quiet --root root enable test-shell
    case $name in
    standard)
        install -m 644 "$here/80-dhcp.network" root/etc/systemd/network/
        # A boot masks the network manager that it does not want.
        systemctl --quiet --root root enable systemd-networkd NetworkManager
        ;;
    # The others would ask the metadata services of clouds.
    cloud) echo 'datasource_list: [NoCloud]' >root/etc/cloud/cloud.cfg.d/99-datasource.cfg ;;
    esac
    # These only make an emulated boot slower.
    systemctl --quiet --root root mask getty.target timers.target e2scrub_reap ldconfig
    touch root/etc/.updated root/var/.updated
}

make_initramfs() {
    local module number=100
    mkdir -p initramfs/{bin,modules}
    cp /bin/busybox initramfs/bin/
    install "$here/init.sh" initramfs/init
    modprobe -d root -S "$(ls root/usr/lib/modules)" --show-depends -a virtio_pci virtio_blk ext4 |
        awk '$1 == "insmod" && !seen[$2]++ { print $2 }' |
        while read -r module; do
            cp "$module" "initramfs/modules/$((number++))-$(basename "$module")"
        done
    (cd initramfs && find . | busybox cpio -o -H newc) >initrd
}

exec 9>"$cache/image.lock"
flock 9
if [ ! -d "$image" ]; then
    rm -rf --one-file-system "$cache/boot-$name"-*
    mkdir "$image-draft"
    cd "$image-draft"
    {
        if [ -z "$release" ]; then install_own_release; else install_other_release; fi
        configure
        make_initramfs
        mkfs.ext4 -q -d root root.img 3G
    } >&2
    rm -rf --one-file-system root initramfs apt.conf
    mv "$image-draft" "$image"
fi
echo "$image"
