#!/bin/sh
# Stands before each engine's own script, which defines probe, dump and restore. A restore has $bytes and $own.
set -e

# The official images also take each variable from a file.
setting() {
    eval "file=\${$1_FILE-} value=\${$1-}"
    if [ -n "${file-}" ]; then cat "$file"; else [ -n "${value-}" ] && printf '%s\n' "$value"; fi
}

scratch() {
    work=$(mktemp -d)
    trap 'rm -rf "$work"' EXIT
}

# Nothing is touched until the whole dump is here.
receive() {
    cat >"$1"
    [ "$(wc -c <"$1")" -eq "${bytes:?}" ] || {
        echo "the dump did not arrive whole" >&2
        exit 1
    }
}
