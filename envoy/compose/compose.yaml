# Nacos, two instances of a service with their sidecars, and a caller that never retries. See docs/compose.md.
#
#   docker compose up                  # in this directory
#   docker compose restart orders-1    # in another terminal; the caller's count of failures stays 0
name: lameduck

x-drained: &drained
  # Holds SIGTERM back until the drain is over.
  entrypoint: [sh, /drain-on-term.sh]
  init: true
  # The drain's budget (102 s), the app's own shutdown (30 s) and a margin. Docker's default is 10 s.
  stop_grace_period: 150s

x-sidecar: &sidecar
  <<: *drained
  image: ${ENVOY_IMAGE:-envoyproxy/envoy:v1.40.2}
  user: "101"
  working_dir: /lameduck
  command:
    - sh
    - -c
    - >-
      INSTANCE_IP=$$(hostname -i) exec envoy --concurrency 2 --log-level warn --component-log-level wasm:info
      --config-yaml "$$(sed 's/address: localhost/address: nacos/' sidecar.yaml)"
  volumes:
    - ./drain-on-term.sh:/drain-on-term.sh:ro
    - ../sidecar.yaml:/lameduck/sidecar.yaml:ro
    - module:/lameduck/dist:ro
  depends_on:
    build: { condition: service_completed_successfully }
    # Services stop in the reverse order, so Nacos outlives the drains.
    nacos: { condition: service_started }

x-app: &app
  <<: *drained
  image: ${BUSYBOX_IMAGE:-busybox:1.37.0}
  command: [sh, /app.sh]
  volumes:
    - ./drain-on-term.sh:/drain-on-term.sh:ro
    - ./app.sh:/app.sh:ro

services:
  build:
    image: ${RUST_IMAGE:-rust:1.96.0-bookworm}
    working_dir: /source
    environment: { CARGO_TARGET_DIR: /target }
    command:
      - sh
      - -ec
      - |
        command -v wasm-opt || { apt-get update -qq && apt-get install -qq --yes binaryen; }
        PATH=$$(scripts/tool.sh rust):$$PATH scripts/build.sh release /module/lameduck.wasm
    volumes: ["../..:/source:ro", "target:/target", "module:/module"]

  nacos:
    image: ${NACOS_IMAGE:-nacos/nacos-server:v2.5.1}
    environment: { MODE: standalone, JVM_XMS: 256m, JVM_XMX: 512m, JVM_XMN: 128m }

  # The sidecar owns the network, so the instance keeps its address while the app is replaced.
  sidecar-1: *sidecar
  orders-1:
    <<: *app
    network_mode: service:sidecar-1

  sidecar-2: *sidecar
  orders-2:
    <<: *app
    network_mode: service:sidecar-2

  caller:
    image: ${BUSYBOX_IMAGE:-busybox:1.37.0}
    init: true
    command: [sh, /caller.sh]
    volumes: ["./caller.sh:/caller.sh:ro"]
    depends_on: [orders-1, orders-2]

volumes:
  module:
  target:
