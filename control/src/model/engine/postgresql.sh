#!/bin/sh
PGUSER=$(setting POSTGRES_USER || echo postgres)
PGPASSWORD=$(setting POSTGRES_PASSWORD || true)
PGDATABASE=${COOLMESH_DATABASE:-$(setting POSTGRES_DB || echo "$PGUSER")}
export PGUSER PGPASSWORD PGDATABASE

probe() {
    psql -X -h "$1" -c 'SELECT 1' >/dev/null
}

dump() {
    pg_dump --format=custom --compress=0
}

admin() {
    echo "$1" | psql -X -q -v ON_ERROR_STOP=1 -v db="$PGDATABASE" -d template1
}

# Into a new database, which then takes the old one's place. So a restore that fails changes nothing.
restore() {
    admin 'DROP DATABASE IF EXISTS coolmesh_restore WITH (FORCE); CREATE DATABASE coolmesh_restore TEMPLATE template0;'
    [ "${own:?}" = yes ] || set -- --no-owner --no-acl
    pg_restore --exit-on-error "$@" -d coolmesh_restore || {
        admin 'DROP DATABASE coolmesh_restore WITH (FORCE);'
        exit 1
    }
    admin 'DROP DATABASE IF EXISTS :"db" WITH (FORCE); ALTER DATABASE coolmesh_restore RENAME TO :"db";'
}
