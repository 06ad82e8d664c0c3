# One server on SQLite. Its first start makes a key: `exec tonefit cat /data/api-key`.
name: tonefit-sqlite

services:
  tonefit:
    build: ..
    ports: ["127.0.0.1:8000:8000"]
    volumes: ["data:/data"]
    restart: unless-stopped
    stop_grace_period: 310s

volumes:
  data:
