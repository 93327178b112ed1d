# shellcheck shell=bash
# Sourced after packages.sh: gets the programs that the tests compare Belay with, or that it calls.
# A sops, age or talosctl that is on the PATH is used as it is.

need_sops_and_age() {
    command -v age-keygen >/dev/null || need_packages age
    need_from_conda_forge sops go-sops 3.13.1 598feb84ead805c0e51c23eda80f109448a697752a54e98972ed2d0200d3e2a9
}

need_talosctl() {
    need_from_conda_forge talosctl talosctl 1.12.6 4a371913de786d5ec602f9431ec5710a81dc7f67d48ae23bd4ca284fd630bcff
}

need_chromium() {
    if grep -qx ID=debian /etc/os-release; then need_packages chromium chromium-driver; else need_debians_chromium; fi
}

# Ubuntu has Chromium only as a snap, which depends on the /run that each test host hides.
need_debians_chromium() {
    local folder=${XDG_CACHE_HOME:-$HOME/.cache}/belay-tests/chromium
    PATH=$folder:$PATH
    [ ! -x "$folder/chromedriver" ] || return 0
    need_packages mmdebstrap
    say "Fetching Debian's Chromium into $folder"
    as_root rm -rf --one-file-system "$folder"
    mkdir -p "$folder"
    apt-config dump Acquire >"$folder/apt.conf"
    as_root mmdebstrap --quiet --variant=essential --include=chromium-driver,fonts-dejavu-core,netbase \
        --aptopt="$folder/apt.conf" trixie "$folder/root" "$(tests/rig/debian-source.sh trixie)"
    install scripts/lib/chromedriver.sh "$folder/chromedriver"
}

# Takes a static program that Debian lacks, and its package's name, version and SHA-256 for x86-64.
need_from_conda_forge() {
    local program=$1 package=$2 version=$3 sha256=$4
    local folder=${XDG_CACHE_HOME:-$HOME/.cache}/belay-tests/$program-$version
    ! command -v "$program" >/dev/null || return 0
    PATH=$PATH:$folder
    [ ! -x "$folder/$program" ] || return 0
    [ "$(uname -m)" = x86_64 ] ||
        die "$program is fetched only for x86-64; put its release $version for $(uname -m) on the PATH"
    need_packages ca-certificates python3-pip
    say "Fetching $program $version from conda-forge into $folder"
    mkdir -p "$folder"
    (
        draft=$(mktemp -d "$folder/draft.XXXXXX")
        trap 'rm -rf "$draft"' EXIT
        PIP_ROOT_USER_ACTION=ignore /usr/bin/python3 -m pip install --quiet --no-compile --only-binary :all: \
            --target "$draft/python" py-rattler==0.28.0 &&
            PYTHONPATH=$draft/python /usr/bin/python3 scripts/lib/conda-install.py \
                "$package==${version}[sha256=$sha256]" "$draft" &&
            mv "$draft/root/bin/$program" "$folder/"
    ) || die "cannot fetch $program; try again, or put it on the PATH"
}
