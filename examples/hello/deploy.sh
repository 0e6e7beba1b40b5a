#!/bin/sh
# Builds this example into root's Podman and deploys it. Run it as root, after `coolmesh up`.
# COOLMESH names the coolmesh program, if it is not on PATH.
set -eu

coolmesh=${COOLMESH:-coolmesh}
image=localhost/coolmesh/hello
here=$(CDPATH='' cd -- "$(dirname -- "$0")" && pwd)

fail() {
    printf 'error: %s\n' "$1" >&2
    exit 1
}

[ "$(id -u)" = 0 ] || fail "coold runs the images of root's Podman: run this with sudo"
command -v "$coolmesh" >/dev/null || fail "$coolmesh is not on PATH: set COOLMESH to its path"
busybox=$(command -v busybox) || fail "busybox is missing: apt-get install busybox-static"
if ldd "$busybox" >/dev/null 2>&1; then
    fail "$busybox needs shared libraries, and the image has none: apt-get install busybox-static"
fi
# Without --json, so that a failure explains itself.
"$coolmesh" status >/dev/null

context=$(mktemp -d)
trap 'rm -rf "$context"' EXIT
trap 'exit 130' INT TERM
install -m 755 "$busybox" "$context/busybox"
install -m 644 "$here/Containerfile" "$here/index.html" "$context"

echo "Building $image" >&2
# A fixed timestamp gives the same image each time, so that running this again leaves no old ones.
podman --cgroup-manager cgroupfs --events-backend file build \
    --quiet --pull=never --layers=false --timestamp 0 --tag "$image" "$context" >"$context/log" 2>&1 ||
    fail "the image did not build: $(cat "$context/log")"

"$coolmesh" deploy --name hello --image "$image:latest" --port 8080 --health-path / --domain hello.localhost

status=$("$coolmesh" status --json)
field() {
    printf '%s\n' "$status" | sed -n "s/.*[{,]\"$1\":\"\{0,1\}\([^\",}]*\).*/\1/p"
}
api=$(field api)
port=$(field ingress_port)
token_file=$(field token_file)
[ "${port:-80}" = 80 ] && port= || port=:$port

dashboard=$("$coolmesh" dashboard)

cat <<END

App        http://hello.localhost$port
Dashboard  $dashboard
API        $api
Log in     sudo cat '${token_file:-/var/lib/coolmesh/control/root-token}' | $coolmesh login --url $api
END
