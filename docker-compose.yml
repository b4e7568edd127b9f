# The demo: `docker compose up`. docs/getting-started/demo.md lists the variables.
# For your own cameras, `viewfuse deploy SITE` writes a file like this one.

x-confined: &confined
  read_only: true
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]
  logging:
    driver: json-file
    options: {max-size: 10m, max-file: "3"}

x-viewfuse: &viewfuse
  <<: *confined
  image: ${VIEWFUSE_IMAGE:-viewfuse:demo}
  pull_policy: never
  init: true
  tmpfs: [/tmp]
  # Every service has these, so that a change of footage restarts them all.
  environment:
    PETS_DIR: ${PETS_DIR:-}
    PETS_TRAIN: ${PETS_TRAIN:-}
    PETS_REPLAY: ${PETS_REPLAY:-}
    PETS_VIEWS: ${PETS_VIEWS:-}
  volumes:
    - demo:/demo
    # A mount cannot be optional, so without PETS_DIR a folder that nothing reads stands here.
    - &pets {type: bind, source: "${PETS_DIR:-./deploy}", target: /pets, read_only: true}

x-edge: &edge
  <<: *viewfuse
  # An edge for which the footage has no view ends with status 0, and stays ended.
  restart: on-failure
  depends_on:
    prepare: {condition: service_completed_successfully}
  volumes: ["demo:/demo:ro", *pets]
  healthcheck:
    test: [CMD-SHELL, "find /tmp/alive -newermt '-15 seconds' | grep -q ."]
    interval: 10s
    start_period: 30s

services:
  prepare:
    <<: *viewfuse
    pull_policy: build
    build:
      context: .
      dockerfile: deploy/Dockerfile
      args:
        PYTHON_IMAGE: ${PYTHON_IMAGE:-python:3.14-slim-trixie}
    network_mode: none
    command:
      - sh
      - -c
      - >-
        exec viewfuse demo --folder /demo --compose-edges 3
        --console-port ${CONSOLE_PORT:-8470} $${PETS_DIR:+--footage /pets}

  fusion:
    <<: *viewfuse
    restart: on-failure
    depends_on:
      prepare: {condition: service_completed_successfully}
    command: viewfuse fusion /demo/site --bind 0.0.0.0 --model demo=/demo/demo.model --end-on-new-model
    ports:
      - 127.0.0.1:${CONSOLE_PORT:-8470}:${CONSOLE_PORT:-8470}
      - 127.0.0.1:${METRICS_PORT:-9470}:9470
    healthcheck:
      test: [CMD, python, -IS, -c, "import urllib.request as r; r.build_opener(r.ProxyHandler({})).open('http://127.0.0.1:9470/healthz')"]
      interval: 10s
      timeout: 10s
      start_period: 30s

  edge-1:
    <<: *edge
    command: viewfuse edge /demo/site demo/camera-1 --server-address fusion --optional

  edge-2:
    <<: *edge
    command: viewfuse edge /demo/site demo/camera-2 --server-address fusion --optional

  edge-3:
    <<: *edge
    command: viewfuse edge /demo/site demo/camera-3 --server-address fusion --optional

  prometheus:
    <<: *confined
    image: ${PROMETHEUS_IMAGE:-prom/prometheus:v3.5.5}
    restart: on-failure
    # Any sooner, and it would report the fusion server as down while the model is trained.
    depends_on: [fusion]
    command:
      - --config.file=/etc/prometheus/prometheus.yml
      - --storage.tsdb.path=/prometheus
      - --web.external-url=http://127.0.0.1:${PROMETHEUS_PORT:-9090}
    volumes: ["./deploy/prometheus:/etc/prometheus:ro", "prometheus:/prometheus"]
    ports: ["127.0.0.1:${PROMETHEUS_PORT:-9090}:9090"]
    healthcheck:
      test: [CMD, wget, -Y, "off", -qO, /dev/null, "http://127.0.0.1:9090/-/ready"]
      interval: 10s

  alertmanager:
    <<: *confined
    image: ${ALERTMANAGER_IMAGE:-prom/alertmanager:v0.28.1}
    restart: on-failure
    command:
      - --config.file=/etc/alertmanager/alertmanager.yml
      - --storage.path=/alertmanager
      - --cluster.listen-address=
      - --web.external-url=http://127.0.0.1:${ALERTMANAGER_PORT:-9093}
    volumes: ["./deploy/alertmanager:/etc/alertmanager:ro", "alertmanager:/alertmanager"]
    ports: ["127.0.0.1:${ALERTMANAGER_PORT:-9093}:9093"]
    healthcheck:
      test: [CMD, wget, -Y, "off", -qO, /dev/null, "http://127.0.0.1:9093/-/ready"]
      interval: 10s

volumes:
  demo:
  prometheus:
  alertmanager:
