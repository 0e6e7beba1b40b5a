#!/bin/sh
# Installs or upgrades one part of coolmesh from this folder, on a Linux with systemd. Removing keeps the data.
#
#   ./install.sh [--remove] agent|control
set -eu
cd "$(dirname "$0")"
remove=
[ "${1-}" != --remove ] || { remove=yes && shift; }
case ${1-} in
agent) set -- agent coold.service ;;
control) set -- control coolmesh-flux.service coolmesh.service ;;
*) echo "usage: $0 [--remove] agent|control" >&2 && exit 2 ;;
esac
part=$1
shift
[ "$(id -u)" = 0 ] || { echo "Run this as root." >&2 && exit 1; }
systemd() { [ ! -d /run/systemd/system ] || systemctl "$@"; }
files() { (cd "$part" && find . -type f | cut -c2-); }

if [ -n "$remove" ]; then
    systemd disable --now "$@"
    files | xargs -d '\n' rm -f
    systemd daemon-reload
    exit
fi
sha256sum --quiet --check SHA256SUMS
# `install` makes a new file, so a program that runs keeps the old one.
files | while read -r file; do install -D -m "$(stat -c %a "$part$file")" "$part$file" "$file"; done
[ "$part" != control ] || systemd-sysusers coolmesh.conf
systemd daemon-reload
systemd enable "$@"
systemd restart "$@"
case $part in
agent) echo "Installed. If this host has yet to join, \`coold doctor\` says what else it needs." ;;
control) echo "Installed. \`coolmesh dashboard\` prints a link to it." ;;
esac
