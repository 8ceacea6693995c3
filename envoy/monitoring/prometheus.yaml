# A Prometheus configuration for lameduck's sidecars. Run it as it is, or copy the job and the rule files into yours.
rule_files: [recording.yaml, alerts.yaml]

scrape_configs:
  - job_name: lameduck
    # A sidecar may end seconds after its drain, and what it counts after its last scrape is never seen.
    scrape_interval: 5s
    # Istio's sidecar answers here too.
    metrics_path: /stats/prometheus
    params: { filter: [lameduck_|server.uptime] }
    # Not `endpoints`, which drops a pod just as its drain begins. On hosts, list each `--metrics-port` under
    # `static_configs` in place of all that follows.
    kubernetes_sd_configs: [{ role: pod }]
    relabel_configs:
      - { action: keep, source_labels: [__meta_kubernetes_pod_container_port_name], regex: lameduck-stats|http-envoy-prom }
      - { action: drop, source_labels: [__meta_kubernetes_pod_phase], regex: Succeeded|Failed }
      - { source_labels: [__meta_kubernetes_namespace], target_label: namespace }
      - { source_labels: [__meta_kubernetes_pod_name], target_label: pod }
      - { action: labelmap, regex: __meta_kubernetes_pod_label_(service_istio_io_canonical_name|app_kubernetes_io_name|app) }
