# The README's commands on a clean machine. .ci/run has the full suite, which needs public footage.
name: README

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

jobs:
  make:
    runs-on: ubuntu-24.04
    timeout-minutes: 30
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.11"
      - run: make lint
      - run: make quick
      - name: make demo raises an event
        run: |
          timeout 600 make demo >demo.log 2>&1 &
          demo=$!
          trap 'kill $demo; cat demo.log' EXIT
          timeout 600 sh -c 'until grep -q EVENT demo.log; do sleep 2; done'
      - name: The installed command trains and scans
        run: |
          pip install .
          cd "$RUNNER_TEMP"
          normal=$(find ~/.cache/viewfuse/demo -type d -name Time_12-00)
          viewfuse train --out plaza.model "$normal"
          viewfuse scan --model plaza.model "$normal"

  compose:
    runs-on: ubuntu-24.04
    timeout-minutes: 30
    steps:
      - uses: actions/checkout@v4
      - run: docker compose up --detach
      - name: The event reaches Alertmanager
        run: |
          timeout 600 sh -c 'until curl -s http://127.0.0.1:9093/api/v2/alerts | grep -q ViewfuseAbnormalEvent; do sleep 2; done'
      - if: failure()
        run: docker compose logs
