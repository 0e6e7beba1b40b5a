#!/bin/sh
scratch

# In a file, the password shows in no list of processes.
tool() {
    if user=$(setting MONGO_INITDB_ROOT_USERNAME); then
        printf "password: '%s'\n" "$(setting MONGO_INITDB_ROOT_PASSWORD | sed "s/'/''/g")" >"${work:?}/login"
        set -- "$@" --username="$user" --authenticationDatabase=admin --config="$work/login"
    fi
    "$@"
}

probe() {
    tool mongoexport --quiet --host="$1" --db=admin --collection=system.version --limit=1 >/dev/null
}

dump() {
    tool mongodump --archive ${COOLMESH_DATABASE:+"--db=$COOLMESH_DATABASE"}
}

# The users stay as they are, or the database's own login would stop working.
restore() {
    receive "$work/dump"
    tool mongorestore --archive="$work/dump" --drop --stopOnError --nsExclude='admin.*' --nsExclude='config.*'
}
