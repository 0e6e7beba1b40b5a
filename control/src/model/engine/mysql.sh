#!/bin/sh
either() {
    setting "MARIADB_$1" || setting "MYSQL_$1"
}

user=root
if ! MYSQL_PWD=$(either ROOT_PASSWORD); then
    user=$(either USER || echo root)
    MYSQL_PWD=$(either PASSWORD || true)
fi
export MYSQL_PWD
database=${COOLMESH_DATABASE:-$(either DATABASE || true)}
: "${database:?the container names no database; give the backup one}"

client() {
    "$(command -v mariadb || echo mysql)" --user="$user" "$@"
}

probe() {
    client --host="$1" -e 'SELECT 1' >/dev/null
}

dump() {
    if command -v mariadb-dump >/dev/null; then set -- mariadb-dump; else set -- mysqldump --set-gtid-purged=OFF; fi
    "$@" --user="$user" --single-transaction --routines --events --hex-blob --no-tablespaces -- "$database"
}

restore() {
    scratch
    receive "${work:?}/dump"
    client -e "DROP DATABASE IF EXISTS \`$database\`; CREATE DATABASE \`$database\`"
    client --database="$database" <"$work/dump"
}
