# wasmplugin.yaml as the resource that succeeds WasmPlugin in Istio 1.30. That file explains each setting.
# Apply one of the two, never both.
apiVersion: extensions.istio.io/v1alpha1
kind: TrafficExtension
metadata:
  name: lameduck
spec:
  selector:
    matchLabels: { lameduck: enabled }
  match: [{ mode: SERVER }]
  wasm:
    url: oci://registry.example.com/lameduck:0.2.0
    failStrategy: FAIL_OPEN
    pluginConfig:
      readiness:
        cluster: agent
        path: /app-health/${node.LABELS.lameduck-container:-app}/readyz
      registry:
        kind: nacos
        cluster: outbound|8848||nacos.infra.svc.cluster.local
        service: ${node.WORKLOAD_NAME}
        port: ${node.LABELS.lameduck-port:-8080}
      gate: { starting: stall }
      drain:
        trigger: { cluster: prometheus_stats, runtime_key: lameduck.drain }
