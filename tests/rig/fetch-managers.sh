#!/bin/bash
# Prints the path of a folder with other network managers, each unpacked as if it were the root.
# The first call downloads them into the cache. Nothing is installed, since they would start to
# configure this machine's links.
set -euo pipefail

here=$(dirname "$(readlink -f "$0")")
cache=${XDG_CACHE_HOME:-$HOME/.cache}/belay-tests
managers=$cache/managers-$(sha256sum <"$0" | cut -c 1-12)

apt=(apt-get -qq -o "APT::Sandbox::User=$(id -un)")

# Turns apt to another release of Debian.
use_release() {
    mkdir -p apt/lists/partial
    "$here/debian-source.sh" "$1" >apt/sources.list
    apt+=(-o "Dir::Etc::SourceList=$PWD/apt/sources.list" -o Dir::Etc::SourceParts=-
        -o "Dir::State::Lists=$PWD/apt/lists" -o "Dir::Cache=$PWD/apt" -o Dir::State::status=/dev/null)
    "${apt[@]}" update
}

# unpack FOLDER PACKAGE...
unpack() {
    local folder=$1 deb
    shift
    mkdir -p "$folder/usr" debs
    (cd debs && "${apt[@]}" download "$@")
    for deb in debs/*.deb; do dpkg-deb -x "$deb" "$folder"; done
    rm -r debs
    # As on the machine itself, these are only other names for folders in /usr.
    for alias in bin sbin lib; do
        [ ! -d "$folder/$alias" ] || { cp -a "$folder/$alias" "$folder/usr/" && rm -r "${folder:?}/$alias"; }
    done
}

mkdir -p "$cache"
exec 9>"$cache/managers.lock"
flock 9
if [ ! -d "$managers" ]; then
    rm -rf "$cache/managers-draft"
    mkdir "$cache/managers-draft"
    cd "$cache/managers-draft"
    {
        unpack ifupdown ifupdown isc-dhcp-client bridge-utils
        unpack ifupdown2 ifupdown2 isc-dhcp-client
        chmod +x ifupdown2/usr/share/ifupdown2/__main__.py
        unpack NetworkManager network-manager libnm0 libndp0 libmm-glib0 libbluetooth3 libteamdctl0
        unpack dhcpd isc-dhcp-server
        # Debian 11's networkd behaves as Ubuntu 22.04's does.
        use_release bullseye
        unpack networkd-247 systemd
        # Debian 13's ifupdown runs dhcpcd. Both need a C library that this machine's may be older than.
        use_release trixie
        unpack ifupdown-dhcpcd ifupdown dhcpcd-base
        if dpkg --compare-versions "$(dpkg-query -Wf '${Version}' libc6:amd64)" lt 2.38; then
            unpack ifupdown-dhcpcd libc6
        fi
        rm -r apt networkd-247/etc
    } >&2
    mv "$cache/managers-draft" "$managers"
fi
echo "$managers"
