# For one deployment. With several, give each its own scrape label and add that to every `by`.
groups:
  - name: orchestrator
    rules:
      - alert: OrchestratorNoCoordinator
        expr: absent(orchestrator_redis_up)
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: No coordinator answers scrapes. Without one, no run advances.

      - alert: OrchestratorRedisDown
        expr: max(orchestrator_redis_up) == 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: No coordinator can reach Redis.

      - alert: OrchestratorRedisAtRisk
        expr: max(orchestrator_redis_warnings) > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: Redis is nearly full, evicts keys or keeps no append-only file. Run `orchestrator status`.

      - alert: OrchestratorQueueUnserved
        expr: max by (queue) (orchestrator_queue_depth) > 0 and max by (queue) (orchestrator_queue_slots) == 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: Tasks wait in the queue {{ $labels.queue }}, and no worker serves it.

      - alert: OrchestratorRunsStranded
        expr: max by (graph) (orchestrator_stranded_runs) > 0
        for: 10m
        labels: {severity: critical}
        annotations:
          summary: No live process can advance some runs of {{ $labels.graph }}. Run `orchestrator status`.

      - alert: OrchestratorQueueSlow
        expr: histogram_quantile(0.9, sum by (queue, le) (rate(orchestrator_queue_wait_seconds_bucket[10m]))) > 60
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: One task in ten waits over a minute in the queue {{ $labels.queue }}. Add workers.

      - alert: OrchestratorWorkerStuck
        expr: sum(orchestrator_stuck_slots) > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: A node blocks a worker's event loop, or holds slots after it was stopped. Run `orchestrator status`.

      - alert: OrchestratorLeasesLost
        expr: sum(increase(orchestrator_lost_leases_total[15m])) > 0
        labels: {severity: warning}
        annotations:
          summary: A worker died or froze while it ran tasks. They ran again elsewhere.

      - alert: OrchestratorRunsFailing
        expr: |
          sum by (graph) (rate(orchestrator_runs_finished_total{status="failed"}[15m]))
            / sum by (graph) (rate(orchestrator_runs_finished_total[15m])) > 0.1
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: Over a tenth of the runs of {{ $labels.graph }} fail.

      - alert: OrchestratorRequestsFailing
        expr: |
          sum(rate(orchestrator_http_requests_total{status=~"5.."}[5m]))
            / sum(rate(orchestrator_http_requests_total[5m])) > 0.05
        for: 10m
        labels: {severity: critical}
        annotations:
          summary: Over one request in twenty to the HTTP API gets a 5xx. Read the servers' logs.
