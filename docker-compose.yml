# See docs/fleet.md for the CA certificate, the proxy's password and the dashboard's token.
services:
  anchorwatch:
    build: .
    restart: unless-stopped
    init: true
    # On the host's loopback only: the record holds whole conversations.
    ports:
      - 127.0.0.1:8788:8788 # proxy
      - 127.0.0.1:8789:8789 # dashboard
    volumes:
      - data:/data
    # Passed on from the shell or from .env, when they are set there.
    environment:
      - ANCHORWATCH_WEBHOOK
      - ANCHORWATCH_AUDIT_HOST
      - ANCHORWATCH_DATABASE
    # The health check comes from the Dockerfile.
    # Model calls in flight get 30 seconds to end.
    stop_grace_period: 45s
    cap_drop: [ALL]
    security_opt: ["no-new-privileges:true"]

  # docker compose --profile postgres up. The image refuses to start until POSTGRES_PASSWORD is set.
  postgres:
    image: postgres:17
    profiles: [postgres]
    restart: unless-stopped
    environment:
      - POSTGRES_USER=anchorwatch
      - POSTGRES_PASSWORD
    volumes:
      - postgres:/var/lib/postgresql/data
    healthcheck:
      test: [CMD, pg_isready, --username, anchorwatch]
      interval: 15s

volumes:
  data:
  postgres:
