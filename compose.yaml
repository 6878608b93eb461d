# deploy/up.sh makes the secrets, in .env, and starts this. See docs/deploying.md.
name: governed-memory

x-service: &service
  restart: unless-stopped
  security_opt: ["no-new-privileges:true"]

services:
  memory:
    <<: *service
    build: .
    command: [serve, --host, 0.0.0.0, --port, "8000", --metrics-port, "9464"]
    # The first process of a container would otherwise outlive the signal that stops it.
    init: true
    cap_drop: [ALL]
    environment:
      GOVERNED_MEMORY_LOCATION: postgresql://memory@postgres/memory?connect_timeout=10
      GOVERNED_MEMORY_KEY: ${GOVERNED_MEMORY_KEY:?run deploy/up.sh}
      PGPASSWORD: ${POSTGRES_PASSWORD:?run deploy/up.sh}
      OTEL_EXPORTER_OTLP_ENDPOINT: http://phoenix:6006
      OTEL_EXPORTER_OTLP_HEADERS: authorization=Bearer%20${PHOENIX_ADMIN_SECRET:?run deploy/up.sh}
      OTEL_SERVICE_NAME: governed-memory
    ports: ["127.0.0.1:8000:8000"]
    volumes: ["data:/data", "state:/state"]
    depends_on:
      postgres: {condition: service_healthy}

  postgres:
    <<: *service
    image: postgres:17
    environment:
      POSTGRES_USER: memory
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:?run deploy/up.sh}
    volumes: ["postgres:/var/lib/postgresql/data"]
    healthcheck:
      # Over TCP, since the server that first sets the database up listens only on a socket.
      test: [CMD, pg_isready, --host, 127.0.0.1, --username, memory]
      interval: 2s
      retries: 60

  phoenix:
    <<: *service
    image: arizephoenix/phoenix:version-20.26.1
    environment:
      PHOENIX_ENABLE_AUTH: "true"
      PHOENIX_SECRET: ${PHOENIX_SECRET:?run deploy/up.sh}
      PHOENIX_ADMIN_SECRET: ${PHOENIX_ADMIN_SECRET:?run deploy/up.sh}
      PHOENIX_DEFAULT_ADMIN_INITIAL_PASSWORD: ${PHOENIX_PASSWORD:?run deploy/up.sh}
      PHOENIX_WORKING_DIR: /mnt/data
      PHOENIX_DEFAULT_RETENTION_POLICY_DAYS: "30"
      PHOENIX_TELEMETRY_ENABLED: "false"
      PHOENIX_ALLOW_EXTERNAL_RESOURCES: "false"
      PHOENIX_DISABLE_AGENT_ASSISTANT: "true"
      PHOENIX_ENABLE_MCP_SERVER: "false"
      PHOENIX_ALLOWED_SANDBOX_PROVIDERS: NONE
    ports: ["127.0.0.1:6006:6006"]
    volumes: ["phoenix:/mnt/data"]

  prometheus:
    <<: *service
    image: prom/prometheus:v3.5.0
    ports: ["127.0.0.1:9090:9090"]
    volumes: ["./deploy/prometheus:/etc/prometheus:ro", "prometheus:/prometheus"]

  grafana:
    <<: *service
    image: grafana/grafana:12.0.2
    environment:
      GF_SECURITY_ADMIN_PASSWORD: ${GRAFANA_PASSWORD:?run deploy/up.sh}
      GF_SECURITY_SECRET_KEY: ${GRAFANA_SECRET:?run deploy/up.sh}
      GF_DASHBOARDS_DEFAULT_HOME_DASHBOARD_PATH: /etc/grafana/provisioning/dashboards/governed-memory.json
      GF_ANALYTICS_REPORTING_ENABLED: "false"
      GF_ANALYTICS_CHECK_FOR_UPDATES: "false"
      GF_ANALYTICS_CHECK_FOR_PLUGIN_UPDATES: "false"
      GF_NEWS_NEWS_FEED_ENABLED: "false"
      GF_PLUGINS_PREINSTALL_DISABLED: "true"
      GF_PLUGINS_PUBLIC_KEY_RETRIEVAL_DISABLED: "true"
      GF_SECURITY_DISABLE_GRAVATAR: "true"
    ports: ["127.0.0.1:3000:3000"]
    volumes: ["./deploy/grafana:/etc/grafana/provisioning:ro", "grafana:/var/lib/grafana"]

volumes:
  data:
  state:
  postgres:
  phoenix:
  prometheus:
  grafana:
