# Two replicas on Postgres, behind a proxy. Make each secret with `openssl rand -hex 32`.
name: tonefit-postgres

services:
  postgres:
    image: postgres:15
    environment:
      POSTGRES_USER: tonefit
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:?set it to a secret}
    volumes: ["database:/var/lib/postgresql/data"]
    healthcheck:
      # Over TCP: while it initialises, Postgres listens on its socket alone.
      test: ["CMD", "pg_isready", "--host=127.0.0.1", "--username=tonefit"]
      interval: 5s
      retries: 12
    restart: unless-stopped

  tonefit:
    build: ..
    environment:
      TONEFIT_DATABASE_URL: postgresql://tonefit@postgres/tonefit
      PGPASSWORD: ${POSTGRES_PASSWORD:?set it to a secret}
      TONEFIT_API_KEYS: ${TONEFIT_API_KEYS:?set it to a secret}
      TONEFIT_SIGNING_KEY: ${TONEFIT_SIGNING_KEY:?set it to a secret}
    deploy:
      replicas: 2
    depends_on:
      postgres:
        condition: service_healthy
    restart: unless-stopped
    stop_grace_period: 310s

  proxy:
    image: nginx:1.28
    ports: ["127.0.0.1:8000:8000"]
    volumes: ["./nginx.conf:/etc/nginx/nginx.conf:ro"]
    depends_on:
      tonefit:
        condition: service_healthy
    restart: unless-stopped

volumes:
  database:
