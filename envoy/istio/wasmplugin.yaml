# lameduck for every pod of this namespace that has the label lameduck: enabled. See docs/istio.md.
# Apply this or trafficextension.yaml, never both.
apiVersion: extensions.istio.io/v1alpha1
kind: WasmPlugin
metadata:
  name: lameduck
spec:
  selector:
    matchLabels: { lameduck: enabled }
  # Inbound only: without this, a closed gate would block the app's own calls.
  # No ports: with them, a pod that has no Service would get no plugin.
  match: [{ mode: SERVER }]
  # Where you pushed the image of `make dist`.
  url: oci://registry.example.com/lameduck:0.2.0
  # Should the download fail or a VM trap, new requests go on to the app.
  failStrategy: FAIL_OPEN
  pluginConfig:
    # Istio's agent runs the container's own readinessProbe.
    readiness:
      cluster: agent
      path: /app-health/${node.LABELS.lameduck-container:-app}/readyz
    registry:
      kind: nacos
      # A ClusterIP Service or a ServiceEntry. A headless Service cannot take callouts.
      cluster: outbound|8848||nacos.infra.svc.cluster.local
      service: ${node.WORKLOAD_NAME}
      # The address is the pod's.
      port: ${node.LABELS.lameduck-port:-8080}
    # The kubelet may see the app ready a moment before lameduck does. Mesh callers then wait instead of failing.
    gate: { starting: stall }
    drain:
      # The sidecar's preStop hook sets the flag. This cluster is Envoy's admin port.
      trigger: { cluster: prometheus_stats, runtime_key: lameduck.drain }
