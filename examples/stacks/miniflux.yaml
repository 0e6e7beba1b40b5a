# slogan: A feed reader, on PostgreSQL. Sign in as admin, with SERVICE_PASSWORD_ADMIN.
services:
  migrate:
    image: &image miniflux/miniflux:${VERSION:-latest}
    command: [/usr/bin/miniflux, -migrate]
    environment: &database
      DATABASE_URL: postgres://miniflux:${SERVICE_PASSWORD_DB}@db/miniflux?sslmode=disable
    depends_on: [db]

  miniflux:
    image: *image
    environment:
      <<: *database
      SERVICE_URL_MINIFLUX_8080:
      BASE_URL: ${SERVICE_URL_MINIFLUX}
      CREATE_ADMIN: 1
      ADMIN_USERNAME: admin
      ADMIN_PASSWORD: ${SERVICE_PASSWORD_ADMIN}
    depends_on:
      migrate: {condition: service_completed_successfully}

  db:
    image: postgres:17
    environment:
      POSTGRES_USER: miniflux
      POSTGRES_PASSWORD: ${SERVICE_PASSWORD_DB}
    volumes: [database:/var/lib/postgresql/data]
    healthcheck:
      test: pg_isready -h 127.0.0.1 -U miniflux
