# `lameduck config --config` turns this into ../sidecar.yaml.
service: orders
registry: nacos://localhost:8848
ip: ${INSTANCE_IP}
# This serves on any machine, but the app may take it for a local caller. Give the address of Envoy's machine.
caller_address: 127.0.0.6
bind: "::"
no_relay: true
