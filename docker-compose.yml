# Rowtide on one machine, with Kafka, Prometheus and Grafana. See docs/operations/deploying.md.
name: rowtide

x-service: &service
  restart: unless-stopped
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]
  logging:
    driver: json-file
    options: {max-size: 10m, max-file: "5"}

x-rowtide: &rowtide
  <<: *service
  build: {context: ., dockerfile: deploy/Dockerfile}
  env_file:
    - {path: rowtide.env, required: false}
  environment:
    ROWTIDE_URL: kafka://kafka:9092
  networks: [default, log, metrics]
  read_only: true
  ulimits: {nofile: 524288}
  stop_grace_period: 30s

x-check: &check
  interval: 10s
  timeout: 5s
  retries: 3
  start_period: 2m

services:
  kafka:
    <<: *service
    image: apache/kafka:4.2.2
    environment:
      CLUSTER_ID: cm93dGlkZS1jb21wb3NlIQ
      KAFKA_NODE_ID: 1
      KAFKA_PROCESS_ROLES: broker,controller
      KAFKA_LISTENERS: PLAINTEXT://0.0.0.0:9092,CONTROLLER://127.0.0.1:9093
      KAFKA_ADVERTISED_LISTENERS: PLAINTEXT://kafka:9092
      KAFKA_CONTROLLER_LISTENER_NAMES: CONTROLLER
      KAFKA_CONTROLLER_QUORUM_VOTERS: 1@127.0.0.1:9093
      KAFKA_LOG_DIRS: /var/lib/kafka/data
      # Kafka trusts other brokers for durability. Alone, it must reach the disk before it acknowledges.
      KAFKA_LOG_FLUSH_INTERVAL_MESSAGES: 1
      KAFKA_AUTO_CREATE_TOPICS_ENABLE: "false"
      KAFKA_OFFSETS_TOPIC_REPLICATION_FACTOR: 1
      KAFKA_OFFSETS_TOPIC_NUM_PARTITIONS: 4
      KAFKA_TRANSACTION_STATE_LOG_REPLICATION_FACTOR: 1
      KAFKA_TRANSACTION_STATE_LOG_MIN_ISR: 1
      KAFKA_TRANSACTION_STATE_LOG_NUM_PARTITIONS: 8
      KAFKA_TRANSACTION_ABORT_TIMED_OUT_TRANSACTION_CLEANUP_INTERVAL_MS: 1000
      KAFKA_GROUP_INITIAL_REBALANCE_DELAY_MS: 0
      KAFKA_HEAP_OPTS: -Xmx${KAFKA_HEAP:-1g}
      # Warnings, on the console only. The broker's own configuration also writes files that nothing deletes.
      KAFKA_LOG4J_OPTS: -Dlog4j2.configurationFile=/opt/kafka/config/tools-log4j2.yaml
    # Whoever reaches Kafka can read and change everything, so it has no published port.
    networks: [log]
    volumes:
      - kafka:/var/lib/kafka/data
    ulimits: {nofile: 524288}
    stop_grace_period: 1m
    healthcheck:
      <<: *check
      # The port opens once the broker is ready. Kafka's own tools would start a JVM for every check.
      test: [CMD, bash, -c, ": </dev/tcp/127.0.0.1/9092"]
      start_period: 10m

  server:
    <<: *rowtide
    command:
      - serve
      - --host=0.0.0.0
      - --port=8470
      - --private-network
      - --no-worker
      - --scrape-token-file=/run/rowtide/prometheus-token
    ports:
      - 127.0.0.1:${SERVER_PORT:-8470}:8470
    volumes:
      - server:/var/lib/rowtide
      - scrape-token:/run/rowtide
      - cache:/var/cache/rowtide
      - archives:/srv/archives
      - catalog:/srv/catalog
      - stores:/srv/stores
      # Large queries spill here, so it is on disk.
      - /tmp
    depends_on:
      kafka: {condition: service_healthy}
    healthcheck:
      <<: *check
      test: [CMD, curl, -fsS, --noproxy, "*", "http://127.0.0.1:8470/ready"]

  worker:
    <<: *rowtide
    command: [worker, --metrics-host=0.0.0.0, --metrics-port=9470]
    deploy:
      replicas: ${WORKERS:-2}
    volumes:
      - cache:/var/cache/rowtide
      - archives:/srv/archives
      - catalog:/srv/catalog
      - stores:/srv/stores
      - /tmp
    depends_on:
      kafka: {condition: service_healthy}
    healthcheck:
      <<: *check
      test: [CMD, curl, -fsS, --noproxy, "*", -o, /dev/null, "http://127.0.0.1:9470/metrics"]
      # A scrape waits up to 8 seconds for figures that are slow to come.
      timeout: 10s

  prometheus:
    <<: *service
    image: prom/prometheus:v3.13.4
    command:
      - --config.file=/etc/prometheus/prometheus.yml
      - --storage.tsdb.path=/prometheus
      - --storage.tsdb.retention.time=30d
      - --web.listen-address=0.0.0.0:9090
      # If its port is ever published, it would let any web page that is opened here read its answers.
      - --web.cors.origin=none
    # The group of the scrape token.
    group_add: ["10001"]
    # It has no login, and holds what SQL metrics show of the tables. So people reach it only through Grafana.
    networks: [metrics]
    volumes:
      - ./deploy/prometheus:/etc/prometheus:ro,z
      - scrape-token:/run/rowtide:ro
      - prometheus:/prometheus
    depends_on:
      server: {condition: service_healthy}
    healthcheck:
      <<: *check
      test: [CMD, wget, -q, -Y, "off", -O, /dev/null, "http://127.0.0.1:9090/-/ready"]

  grafana:
    <<: *service
    image: grafana/grafana:13.2.4
    environment:
      GF_SECURITY_ADMIN_PASSWORD: ${GRAFANA_PASSWORD:?copy .env.example to .env, and choose a password there}
      GF_ANALYTICS_REPORTING_ENABLED: "false"
      # The Prometheus data source is a plugin, which it would replace with the newest at every start.
      GF_PLUGINS_PREINSTALL_AUTO_UPDATE: "false"
    networks: [default, metrics]
    ports:
      - 127.0.0.1:${GRAFANA_PORT:-3000}:3000
    volumes:
      - ./deploy/grafana/provisioning:/etc/grafana/provisioning:ro,z
      - ./deploy/grafana/dashboards:/etc/grafana/dashboards:ro,z
      - grafana:/var/lib/grafana
    depends_on:
      prometheus: {condition: service_healthy}
    healthcheck:
      <<: *check
      test: [CMD, wget, -q, -Y, "off", -O, /dev/null, "http://127.0.0.1:3000/api/health"]

networks:
  log: &isolated
    internal: true
    # The machine itself gets no address here, or any of its users could connect to the containers.
    driver_opts:
      com.docker.network.bridge.gateway_mode_ipv4: isolated
  metrics: *isolated

volumes:
  kafka:
  archives:
  catalog:
  stores:
  server:
  cache:
  scrape-token:
  prometheus:
  grafana:
