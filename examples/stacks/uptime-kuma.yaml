# slogan: Watches sites, and tells you when one is down.
services:
  kuma:
    image: louislam/uptime-kuma:2
    environment: [SERVICE_URL_KUMA_3001]
    volumes: [data:/app/data]
