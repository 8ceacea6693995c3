# `lameduck config --config` turns this into ../sidecar.yaml.
service: orders
registry: nacos://localhost:8848
ip: ${INSTANCE_IP}
bind: "::"
no_relay: true
