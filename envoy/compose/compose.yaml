# Nacos, two instances of a service under `lameduck run`, and a caller that never retries. See docs/compose.md.
#
#   docker compose up                                   # in this directory
#   docker compose exec orders-1 lameduck deploy        # in another terminal; the caller's count of failures stays 0
#   docker compose restart orders-1
name: lameduck

x-instance: &instance
  # A real service has an image of its own, with envoy and lameduck copied into it.
  image: ${ENVOY_IMAGE:-envoyproxy/envoy:v1.40.2}
  user: "101"
  entrypoint: [/tools/bin/lameduck, run, --]
  command: [sh, /app.sh]
  environment:
    LAMEDUCK_SERVICE: orders
    LAMEDUCK_REGISTRY: nacos://nacos:8848
    LAMEDUCK_GRACE: 150s
    PATH: /tools/bin:/usr/local/bin:/usr/bin:/bin
  healthcheck: { test: [CMD, lameduck, status], interval: 5s, start_period: 60s }
  # The same as LAMEDUCK_GRACE, which `lameduck check` tests. Docker's default is 10 s.
  stop_grace_period: 150s
  volumes: ["./app.sh:/app.sh:ro", "tools:/tools:ro"]
  depends_on:
    build: { condition: service_completed_successfully }
    busybox: { condition: service_completed_successfully }
    # Services stop in the reverse order, so Nacos outlives the drains.
    nacos: { condition: service_started }

services:
  build:
    image: ${RUST_IMAGE:-rust:1.96.0-bookworm}
    environment: { CARGO_TARGET_DIR: /target }
    command:
      - sh
      - -ec
      - |
        command -v wasm-opt || { apt-get update -qq && apt-get install -qq --yes binaryen; }
        mkdir -p /target/source && cd /target/source
        tar -c -C /source --exclude ./target --exclude ./dist --exclude ./.git . | tar -x
        make install PREFIX=/tools
    volumes: ["../..:/source:ro", "target:/target", "tools:/tools"]

  # The example app's web server.
  busybox:
    image: ${BUSYBOX_IMAGE:-busybox:1.37.0-musl}
    command: [cp, -f, /bin/busybox, /tools/]
    volumes: ["tools:/tools"]

  nacos:
    image: ${NACOS_IMAGE:-nacos/nacos-server:v2.5.1}
    environment: { MODE: standalone, JVM_XMS: 256m, JVM_XMX: 512m, JVM_XMN: 128m }

  orders-1: *instance
  orders-2: *instance

  caller:
    image: ${BUSYBOX_IMAGE:-busybox:1.37.0-musl}
    init: true
    command: [sh, /caller.sh]
    volumes: ["./caller.sh:/caller.sh:ro"]
    depends_on: [orders-1, orders-2]

volumes:
  target:
  tools:
