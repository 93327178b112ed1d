#!/bin/sh
# Runs the chromedriver of the Debian in the folder "root" beside this file. Of this machine's files, it sees only the
# working directory.
# shellcheck disable=SC2016 # the inner shell fills these in
exec unshare --mount sh -ec '
    for folder in /dev /proc "$PWD"; do mount --mkdir --rbind "$folder" "$0$folder"; done
    exec chroot "$0" chromedriver "$@"' "$(dirname "$0")/root" "$@"
