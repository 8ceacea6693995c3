# What alerts.yaml and dashboard.json read. Each series is one instance's, and has the labels `service` and `metric`,
# which is the metric's name without `lameduck_`. A filter with an `id` of its own has that before the name.
groups:
  - name: lameduck-recording
    interval: 5s
    rules:
      # The last scrape of each metric. It outlasts the instance, so that no final count slips between two evaluations.
      # `service` is the first of the joined labels that is set: only lameduck's own Envoy can name the service.
      - record: lameduck:latest
        expr: |
          label_replace(
            label_join(
              label_replace(last_over_time({__name__=~"lameduck_.+"}[2m]), "metric", "$1", "__name__", "lameduck_(.+)"),
              "service", ";",
              "exported_service", "service", "service_istio_io_canonical_name", "app_kubernetes_io_name", "app", "job"
            ),
            "service", "$1", "service", ";*([^;]+).*"
          )

      # 1 from `leaving` on, so it rises once in each drain.
      - record: lameduck:latest
        labels: { metric: departures_total }
        expr: lameduck:latest{metric="phase"} >= bool 3

      # The gauges of the instances that still run.
      - record: lameduck:gauge
        expr: lameduck:latest{metric!~".+_total"} and on (job, instance) up == 1

      # What each counter gained since the evaluation before; add it up with sum_over_time(). increase() would miss
      # all that a new instance counted before its first scrape, which is when it refuses. A first value is no gain
      # if only Prometheus is new.
      - record: lameduck:gain
        expr: |
          lameduck:latest{metric=~".+_total"} - lameduck:latest{metric=~".+_total"} offset 1s >= 0
          or (lameduck:latest{metric=~".+_total"} unless on (job, instance) envoy_server_uptime > 180)

      # A request that is sent back to the sibling that relayed it goes to another, and its caller sees nothing.
      - record: lameduck:gain
        labels: { metric: refused_callers_total }
        expr: |
          lameduck:gain{metric="refused_total"} - ignoring (metric) lameduck:gain{metric="sent_back_total"}
          or ignoring (metric) lameduck:gain{metric="refused_total"}
