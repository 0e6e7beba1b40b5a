# slogan: A git forge, on PostgreSQL.
services:
  gitea:
    image: gitea/gitea:1
    environment:
      - SERVICE_URL_GITEA_3000
      - GITEA__server__ROOT_URL=${SERVICE_URL_GITEA}
      - GITEA__server__DISABLE_SSH=true
      - GITEA__database__DB_TYPE=postgres
      - GITEA__database__HOST=db:5432
      - GITEA__database__NAME=gitea
      - GITEA__database__USER=gitea
      - GITEA__database__PASSWD=${SERVICE_PASSWORD_DB}
    volumes: [repositories:/data]
    depends_on: [db]

  db:
    image: postgres:17
    environment:
      POSTGRES_USER: gitea
      POSTGRES_PASSWORD: ${SERVICE_PASSWORD_DB}
    volumes: [database:/var/lib/postgresql/data]
    healthcheck:
      test: pg_isready -h 127.0.0.1 -U gitea
