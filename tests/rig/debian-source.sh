#!/bin/bash
# usage: debian-source.sh RELEASE
# Prints apt's line for a release of Debian. Ubuntu knows no mirror of it, and does not trust its keys unasked.
set -euo pipefail

# shellcheck disable=SC2016 # apt fills this in
mirror=$(apt-get indextargets --format '$(REPO_URI)' 'Label: Debian' 'Component: main' | sed -n 1p)
echo "deb [signed-by=/usr/share/keyrings/debian-archive-keyring.gpg] ${mirror:-http://deb.debian.org/debian} $1 main"
