# For Istio's istiod chart, with upstream Envoy as the proxy.
autoscaleEnabled: false
resources: { requests: { cpu: 100m, memory: 128Mi } }
global:
  hub: registry.example.com
  tag: stand-in
  proxy: { resources: { requests: { cpu: 50m, memory: 64Mi } } }
# Only Istio's own build of Envoy has these filters.
telemetry: { enabled: false }
env: { PILOT_ENABLE_ALPN_FILTER: "false", PILOT_ENABLE_METADATA_EXCHANGE: "false" }
meshConfig:
  defaultConfig:
    proxyMetadata: { WASM_INSECURE_REGISTRIES: "10.99.0.1:5000" }
