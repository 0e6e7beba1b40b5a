#!/bin/sh
# Installs the agent from the control plane, and joins. Its arguments are those of `coold join`.
set -eu
fail() {
    echo "coolmesh: $*" >&2
    exit 1
}
[ "$(id -u)" = 0 ] || fail "run this as root"
command -v apt-get >/dev/null || fail "this is not Debian or Ubuntu; install coold from the tarball, and run \`coold join\`"
architecture=$(dpkg --print-architecture)
digest=$(echo '@DIGESTS@' | sed -n "s/^$architecture //p")
[ -n "$digest" ] || fail "the control plane has no package of the agent for $architecture"

folder=$(mktemp -d)
trap 'rm -rf "$folder"' EXIT
chmod 755 "$folder"
curl -gfsS --retry 9 --max-time 600 -o "$folder/agent.deb" "http://@ADDRESS@/agent/$architecture"
[ "$(sha256sum <"$folder/agent.deb")" = "$digest  -" ] || fail "the package is not the one that the control plane holds"

export DEBIAN_FRONTEND=noninteractive
apt-get -qq update || echo "coolmesh: going on with the package lists that this machine has" >&2
apt-get -qq -o DPkg::Lock::Timeout=300 install --no-install-recommends "$folder/agent.deb"
coold join "$@"
