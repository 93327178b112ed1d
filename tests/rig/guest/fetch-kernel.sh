#!/bin/bash
# Prints the path of a folder with the distribution's kernel, its modules and an initramfs. The
# first call downloads the package and unpacks it into the cache. Nothing is installed.
set -euo pipefail
PATH=$PATH:/usr/sbin:/sbin

here=$(dirname "$(readlink -f "$0")")
cache=${XDG_CACHE_HOME:-$HOME/.cache}/belay-tests
kernel=$cache/kernel-$(cat "$here/init.sh" "$0" | sha256sum | cut -c 1-12)

# Debian has one package. Ubuntu splits the modules off.
kernel_packages() {
    local image
    image=$(apt-cache depends linux-image-amd64 linux-image-generic 2>/dev/null |
        awk '$1 == "Depends:" && $2 ~ /^linux-image-[0-9]/ && !found++ { print $2 }')
    [ -n "$image" ] || { echo "apt knows no x86-64 kernel; run apt-get update" >&2 && return 1; }
    apt-cache pkgnames linux- |
        grep -Fx -e "$image" -e "${image/image/modules}" -e "${image/image/modules-extra}"
}

make_initramfs() {
    local version=$1 module number=100
    mkdir -p initramfs/{bin,modules}
    cp /bin/busybox initramfs/bin/
    install "$here/init.sh" initramfs/init
    modprobe -d package -S "$version" --show-depends -a virtio_pci 9pnet_virtio 9p overlay |
        awk '$1 == "insmod" && !seen[$2]++ { print $2 }' |
        while read -r module; do
            case $module in
            *.xz) xz -dc "$module" ;;
            *.zst) zstd -dc "$module" ;;
            *) cat "$module" ;;
            esac >"initramfs/modules/$((number++)).ko"
        done
    (cd initramfs && find . | busybox cpio -o -H newc) >initrd
}

mkdir -p "$cache"
exec 9>"$cache/kernel.lock"
flock 9
if [ ! -d "$kernel" ]; then
    rm -rf "$cache/draft"
    mkdir "$cache/draft"
    cd "$cache/draft"
    kernel_packages | xargs apt-get download -qq >&2
    for deb in ./*.deb; do dpkg-deb -x "$deb" package; done
    [ -d package/lib/modules ] || ln -s usr/lib package/lib
    version=$(ls package/lib/modules)
    depmod -b package "$version"
    make_initramfs "$version"
    mv package/boot/vmlinuz-* vmlinuz
    mv package/lib/modules modules
    rm -rf ./*.deb package initramfs
    mv "$cache/draft" "$kernel"
fi
echo "$kernel"
