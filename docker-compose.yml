# Simulated users, Kafka, two workers, the trainer and their monitoring. See docs/deploying.md.

x-fifojoin: &fifojoin
  build: .
  init: true
  cap_drop: [ALL]
  restart: unless-stopped
  environment:
    KAFKA: kafka:9092
    METRICS: 0.0.0.0:9464
  volumes:
    - &job ./deploy/job.toml:/data/job.toml:ro
  depends_on:
    topics: {condition: service_completed_successfully}

x-often: &often
  interval: 5s
  timeout: 5s
  retries: 3
  start_period: 2m

x-worker: &worker
  <<: *fifojoin
  command: [fifojoin, run, job.toml]
  stop_grace_period: 1m
  healthcheck: &ready
    <<: *often
    test: [CMD, python, -c, "import urllib.request as web; web.urlopen('http://127.0.0.1:9464/readyz')"]

services:
  kafka:
    image: apache/kafka:4.4.0
    restart: unless-stopped
    ports: ["127.0.0.1:19092:19092"]
    volumes: ["kafka:/var/lib/kafka/data"]
    environment:
      CLUSTER_ID: Zmlmb2pvaW4tY29tcG9zZQ
      KAFKA_NODE_ID: "1"
      KAFKA_PROCESS_ROLES: broker,controller
      KAFKA_LISTENERS: INTERNAL://0.0.0.0:9092,HOST://0.0.0.0:19092,CONTROLLER://127.0.0.1:9093
      KAFKA_ADVERTISED_LISTENERS: INTERNAL://kafka:9092,HOST://127.0.0.1:19092
      KAFKA_LISTENER_SECURITY_PROTOCOL_MAP: INTERNAL:PLAINTEXT,HOST:PLAINTEXT,CONTROLLER:PLAINTEXT
      KAFKA_INTER_BROKER_LISTENER_NAME: INTERNAL
      KAFKA_CONTROLLER_LISTENER_NAMES: CONTROLLER
      KAFKA_CONTROLLER_QUORUM_VOTERS: 1@127.0.0.1:9093
      KAFKA_AUTO_CREATE_TOPICS_ENABLE: "false"
      KAFKA_OFFSETS_TOPIC_NUM_PARTITIONS: "1"
      KAFKA_OFFSETS_TOPIC_REPLICATION_FACTOR: "1"
      KAFKA_TRANSACTION_STATE_LOG_REPLICATION_FACTOR: "1"
      KAFKA_TRANSACTION_STATE_LOG_MIN_ISR: "1"
      KAFKA_GROUP_INITIAL_REBALANCE_DELAY_MS: "0"
      KAFKA_LOG_DIRS: /var/lib/kafka/data
      # 512 MiB a partition: more than an hour of the simulated features.
      KAFKA_LOG_RETENTION_BYTES: "536870912"
      KAFKA_LOG_SEGMENT_BYTES: "67108864"
    healthcheck:
      <<: *often
      test: [CMD, bash, -c, ": </dev/tcp/kafka/9092"]

  topics:
    <<: *fifojoin
    command: [fifojoin, simulate, job.toml, --duration, 0s]
    restart: "no"
    depends_on:
      kafka: {condition: service_healthy}

  feature-logger:
    <<: *fifojoin
    command: [fifojoin, simulate, job.toml, --only, features]

  action-logger:
    <<: *fifojoin
    command: [fifojoin, simulate, job.toml, --only, actions]

  # Two services rather than two replicas, because each needs a store of its own.
  worker-1:
    <<: *worker
    volumes: [*job, "state-1:/data/state", "out:/data/out"]

  worker-2:
    <<: *worker
    volumes: [*job, "state-2:/data/state", "out:/data/out"]

  trainer:
    <<: *fifojoin
    build:
      context: .
      args: {EXTRAS: train}
    # After days away, the output's retention has deleted examples that it has not learned.
    command: [fifojoin, train, job.toml, --accept-data-loss]
    stop_grace_period: 1m
    volumes: [*job, "model:/data/model", "out:/data/out:ro"]

  # Optional: FIFOKV_PASSWORD=... docker compose --profile serve up
  serve:
    <<: *fifojoin
    profiles: [serve]
    command: [fifokv, serve, state, --job=job.toml, --ttl=10m, --host=0.0.0.0, --port=6379, "--metrics=0.0.0.0:9464"]
    restart: on-failure:3
    environment:
      KAFKA: kafka:9092
      FIFOKV_PASSWORD: # From the shell. Without one it refuses to start.
    ports: ["127.0.0.1:6379:6379"]
    volumes: [*job, "serve:/data/state"]
    healthcheck: *ready

  prometheus:
    image: prom/prometheus:v3.5.0
    restart: unless-stopped
    command:
      - --config.file=/etc/prometheus/compose.yml
      - --storage.tsdb.path=/prometheus
      - --web.listen-address=0.0.0.0:9090
    ports: ["127.0.0.1:9090:9090"]
    volumes: ["./deploy/prometheus:/etc/prometheus:ro", "prometheus:/prometheus"]
    healthcheck:
      <<: *often
      test: [CMD, wget, -q, -O, /dev/null, "http://127.0.0.1:9090/-/ready"]

  grafana:
    image: grafana/grafana:12.3.1
    restart: unless-stopped
    ports: ["127.0.0.1:3000:3000"]
    volumes:
      - ./deploy/grafana/provisioning/datasources:/etc/grafana/provisioning/datasources:ro
      - ./deploy/grafana/provisioning/dashboards:/etc/grafana/provisioning/dashboards:ro
      - ./deploy/grafana/dashboards:/etc/grafana/dashboards:ro
      - grafana:/var/lib/grafana
    environment:
      GF_AUTH_ANONYMOUS_ENABLED: "true"
      GF_AUTH_ANONYMOUS_ORG_ROLE: Viewer
      GF_DASHBOARDS_DEFAULT_HOME_DASHBOARD_PATH: /etc/grafana/dashboards/fifojoin.json
      GF_ANALYTICS_REPORTING_ENABLED: "false"
    depends_on:
      prometheus: {condition: service_healthy}
    healthcheck:
      <<: *often
      test: [CMD, wget, -q, -O, /dev/null, "http://127.0.0.1:3000/api/health"]

volumes:
  kafka:
  state-1:
  state-2:
  out:
  model:
  serve:
  prometheus:
  grafana:
