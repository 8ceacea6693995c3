# `lameduck config --config` turns this into ../gateway.yaml.
gateway: true
registry: nacos://localhost:8848
route: [/payments/=payments, /=orders]
bind: "::"
