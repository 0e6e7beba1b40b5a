#!/bin/sh
if command -v valkey-cli >/dev/null; then flavour=valkey; else flavour=redis; fi
password=$(setting REDIS_PASSWORD || setting VALKEY_PASSWORD || true)
[ -z "$password" ] || export REDISCLI_AUTH="$password" VALKEYCLI_AUTH="$password"

# It exits with 0 whatever the server answers.
says() {
    answer=$1
    shift
    "$flavour-cli" "$@" 2>&1 | grep -q "$answer"
}

probe() {
    says PONG -h "$1" ping
}

dump() {
    scratch
    "$flavour-cli" --rdb "${work:?}/dump.rdb" >&2
    cat "$work/dump.rdb"
}

# The server copies it from a second one. A file put in its place would be ignored wherever there is an AOF.
restore() {
    scratch
    receive "$work/dump.rdb"
    "$flavour-server" --port 16379 --bind 127.0.0.1 --dir "$work" --save '' --repl-diskless-sync no >&2 &
    source=$!
    trap 'says OK replicaof no one; kill $source; rm -rf "$work"' EXIT
    until says PONG -p 16379 ping; do
        kill -0 $source
        sleep 0.2
    done
    says OK replicaof 127.0.0.1 16379 || {
        echo "the server refuses REPLICAOF" >&2
        exit 1
    }
    until says master_link_status:up info replication; do
        kill -0 $source
        sleep 0.2
    done
    says OK replicaof no one
    while says 'aof_rewrite_[a-z_]*[sd]:1' info persistence; do sleep 0.2; done
    until says OK save; do sleep 0.2; done
}
