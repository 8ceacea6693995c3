# `lameduck config --config` turns this into ../relay.yaml.
service: orders
registry: nacos://localhost:8848
ip: ${INSTANCE_IP}
bind: "::"
# To start a cold app on a tenth of its traffic:
# warmup: { duration: 60s, by: relay }
