# slogan: A blog or a site, on MariaDB.
services:
  site:
    image: wordpress:6
    environment:
      SERVICE_URL_SITE_80:
      WORDPRESS_DB_HOST: db
      WORDPRESS_DB_NAME: site
      WORDPRESS_DB_USER: site
      WORDPRESS_DB_PASSWORD: ${SERVICE_PASSWORD_DB}
    volumes: [files:/var/www/html]
    depends_on: [db]

  db:
    image: mariadb:11.4
    environment:
      MARIADB_DATABASE: site
      MARIADB_USER: site
      MARIADB_PASSWORD: ${SERVICE_PASSWORD_DB}
      MARIADB_ROOT_PASSWORD: ${SERVICE_PASSWORD_ROOT}
    volumes: [database:/var/lib/mysql]
    healthcheck:
      test: [CMD, healthcheck.sh, --connect, --innodb_initialized]
