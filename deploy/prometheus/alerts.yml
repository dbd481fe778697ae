groups:
  - name: tflserve
    rules:
      - alert: TflserveDown
        expr: up{job="tflserve"} == 0 or absent(up{job="tflserve"})
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: A tflserve replica cannot be scraped, or there is none.

      - alert: TflserveFailingRequests
        expr: >
          sum by (model) (rate(tflserve_requests_total{outcome=~"error|timeout"}[5m]))
          / sum by (model) (rate(tflserve_requests_total[5m])) > 0.01
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: Over 1% of the requests to {{ $labels.model }} fail or time out. The log has the causes.

      - alert: TflserveOverloaded
        expr: sum by (model) (rate(tflserve_requests_total{outcome="overloaded"}[5m])) > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: Requests to {{ $labels.model }} are being turned away. Add cores or replicas.

      - alert: TflserveSlow
        expr: histogram_quantile(0.99, sum by (model, le) (rate(tflserve_request_seconds_bucket[5m]))) > 1
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: Over 1% of the requests to {{ $labels.model }} take more than a second.

      - alert: TflserveModelQuarantined
        expr: max by (model, version) (tflserve_model_quarantined) == 1
        labels: {severity: critical}
        annotations:
          summary: Version {{ $labels.version }} of {{ $labels.model }} kept killing workers and is no longer served.

      - alert: TflserveModelRefused
        expr: max(tflserve_model_versions{state="refused"}) > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: A file in the store cannot be served. The log says which, and why.

      - alert: TflserveWorkersRestarting
        expr: increase(tflserve_worker_restarts_total[15m]) > 2
        labels: {severity: warning}
        annotations:
          summary: Workers of {{ $labels.instance }} keep dying. Check its memory limit and its log.
