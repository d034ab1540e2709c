# See docs/how-to/containers.md. Each ${...:?} must be in the environment, or in a file .env beside this one.
name: handoff

x-handoff: &handoff
  build: { context: .., dockerfile: deploy/Dockerfile }
  environment:
    HANDOFF_PUBLIC_URL: ${PUBLIC_URL:-http://localhost:8400}
    HANDOFF_TRUSTED_PROXIES: 172.16.0.0/12,192.168.0.0/16 # the host, as a container sees it
    HANDOFF_DATABASE_URL: postgresql://handoff:${LEDGER_PASSWORD:?}@ledger/handoff
    HANDOFF_PAYLOAD_KEYS: ${PAYLOAD_KEYS:?}
    HANDOFF_TEMPORAL_ADDRESS: temporal:7233
    HANDOFF_TEMPORAL_UI: http://localhost:8233
  volumes: ["home:/var/lib/handoff:ro"]
  read_only: true
  tmpfs: [/tmp]
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]
  stop_grace_period: 30s
  restart: unless-stopped
  depends_on:
    init: { condition: service_completed_successfully }
    namespace: { condition: service_completed_successfully }

x-postgresql: &postgresql
  image: postgres:17
  restart: unless-stopped
  healthcheck: { test: [CMD, pg_isready, --host=127.0.0.1], interval: 2s, retries: 60 }

services:
  api:
    <<: *handoff
    command: [api]
    ports: ["127.0.0.1:8400:8400"]

  worker:
    <<: *handoff
    command: [worker]
    deploy: { replicas: 2 }

  # The first run creates the service's keys and the tenant. Later runs only migrate.
  init:
    <<: *handoff
    command: [init, /first-admin.json]
    volumes:
      - home:/var/lib/handoff
      - { type: bind, source: "${FIRST_ADMIN_FILE:?}", target: /first-admin.json, read_only: true }
    healthcheck: { disable: true }
    restart: "no"
    depends_on:
      ledger: { condition: service_healthy }

  ledger:
    <<: *postgresql
    environment: { POSTGRES_USER: handoff, POSTGRES_PASSWORD: "${LEDGER_PASSWORD:?}" }
    volumes: ["ledger:/var/lib/postgresql/data"]

  # Separate from the ledger, so that Temporal's password gives access to nothing else.
  histories:
    <<: *postgresql
    environment: { POSTGRES_USER: temporal, POSTGRES_PASSWORD: "${TEMPORAL_PASSWORD:?}" }
    volumes: ["histories:/var/lib/postgresql/data"]

  schema:
    image: temporalio/admin-tools:1.31.0
    environment: { SQL_PASSWORD: "${TEMPORAL_PASSWORD:?}" }
    entrypoint: [sh, -euc]
    command:
      - |
        for pair in temporal:temporal temporal_visibility:visibility; do
          tool="temporal-sql-tool --plugin postgres12 --ep histories -p 5432 -u temporal --db $${pair%:*}"
          $$tool create
          $$tool setup-schema -v 0.0
          $$tool update-schema -d "/etc/temporal/schema/postgresql/v12/$${pair#*:}/versioned"
        done
    depends_on:
      histories: { condition: service_healthy }

  temporal:
    image: temporalio/server:1.31.0
    restart: unless-stopped
    environment:
      BIND_ON_IP: 0.0.0.0
      DB: postgres12
      DB_PORT: "5432"
      DYNAMIC_CONFIG_FILE_PATH: /etc/temporal/handoff.yaml
      POSTGRES_PWD: ${TEMPORAL_PASSWORD:?}
      POSTGRES_SEEDS: histories
      POSTGRES_USER: temporal
    volumes: ["./temporal.yaml:/etc/temporal/handoff.yaml:ro"]
    depends_on:
      schema: { condition: service_completed_successfully }

  namespace:
    image: temporalio/admin-tools:1.31.0
    environment: { TEMPORAL_ADDRESS: "temporal:7233" }
    entrypoint: [sh, -uc]
    command:
      - |
        for try in $$(seq 60); do
          temporal operator namespace describe --namespace default && exit
          temporal operator namespace create --namespace default --retention 72h
          sleep 2
        done
        exit 1
    depends_on: [temporal]

  # It has no authentication, so it listens only on the host's loopback.
  temporal-ui:
    image: temporalio/ui:2.49.1
    restart: unless-stopped
    environment:
      TEMPORAL_ADDRESS: temporal:7233
      TEMPORAL_CODEC_ENDPOINT: ${PUBLIC_URL:-http://localhost:8400}/codec
      TEMPORAL_CODEC_INCLUDE_CREDENTIALS: "true"
      TEMPORAL_DISABLE_NEWS_FETCH: "true"
      TEMPORAL_NOTIFY_ON_NEW_VERSION: "false"
    ports: ["127.0.0.1:8233:8080"]
    depends_on: [temporal]

volumes: { home: {}, ledger: {}, histories: {} }
