# promtool test rules alerts_test.yaml
rule_files: [alerts.yaml]
tests:
  - name: a healthy cluster is quiet
    interval: 1m
    input_series:
      - {series: orchestrator_redis_up, values: 1+0x30}
      - {series: orchestrator_redis_warnings, values: 0+0x30}
      # A rolling deploy strands runs for a few minutes.
      - {series: 'orchestrator_stranded_runs{graph="g"}', values: 0+0x19 2+0x4 0+0x5}
      - {series: 'orchestrator_queue_depth{queue="gpu"}', values: 9+0x30}
      - {series: 'orchestrator_queue_slots{queue="gpu"}', values: 4+0x30}
      - {series: 'orchestrator_queue_wait_seconds_bucket{queue="gpu", le="60.0"}', values: 0+9x30}
      - {series: 'orchestrator_queue_wait_seconds_bucket{queue="gpu", le="300.0"}', values: 0+9x30}
      - {series: 'orchestrator_queue_wait_seconds_bucket{queue="gpu", le="+Inf"}', values: 0+9x30}
      - {series: orchestrator_stuck_slots, values: 0+0x19 1+0x4 0+0x5}
      - {series: orchestrator_lost_leases_total, values: 3+0x30}
      - {series: 'orchestrator_runs_finished_total{graph="g", status="failed"}', values: 0+1x30}
      - {series: 'orchestrator_runs_finished_total{graph="g", status="succeeded"}', values: 0+99x30}
      # Callers' own mistakes do not count.
      - {series: 'orchestrator_http_requests_total{operation="submit", status="201"}', values: 0+50x30}
      - {series: 'orchestrator_http_requests_total{operation="submit", status="422"}', values: 0+49x30}
      - {series: 'orchestrator_http_requests_total{operation="submit", status="503"}', values: 0+1x30}
    promql_expr_test:
      - {expr: ALERTS, eval_time: 30m, exp_samples: []}

  - name: each fault fires its alert
    interval: 1m
    input_series:
      - {series: orchestrator_redis_up, values: 0+0x30}
      - {series: orchestrator_redis_warnings, values: 1+0x30}
      - {series: 'orchestrator_stranded_runs{graph="g"}', values: 2+0x30}
      - {series: 'orchestrator_queue_depth{queue="gpu"}', values: 9+0x30}
      - {series: 'orchestrator_queue_slots{queue="gpu"}', values: 0+0x30}
      - {series: 'orchestrator_queue_wait_seconds_bucket{queue="gpu", le="60.0"}', values: 0+1x30}
      - {series: 'orchestrator_queue_wait_seconds_bucket{queue="gpu", le="300.0"}', values: 0+9x30}
      - {series: 'orchestrator_queue_wait_seconds_bucket{queue="gpu", le="+Inf"}', values: 0+9x30}
      - {series: orchestrator_stuck_slots, values: 1+0x30}
      - {series: orchestrator_lost_leases_total, values: 0+1x30}
      - {series: 'orchestrator_runs_finished_total{graph="g", status="failed"}', values: 0+1x30}
      - {series: 'orchestrator_runs_finished_total{graph="g", status="succeeded"}', values: 0+1x30}
      - {series: 'orchestrator_http_requests_total{operation="submit", status="201"}', values: 0+9x30}
      - {series: 'orchestrator_http_requests_total{operation="submit", status="503"}', values: 0+1x30}
    promql_expr_test:
      - expr: &firing count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 30m
        exp_samples:
          - {labels: '{alertname="OrchestratorRedisDown"}', value: 1}
          - {labels: '{alertname="OrchestratorRedisAtRisk"}', value: 1}
          - {labels: '{alertname="OrchestratorQueueUnserved"}', value: 1}
          - {labels: '{alertname="OrchestratorRunsStranded"}', value: 1}
          - {labels: '{alertname="OrchestratorQueueSlow"}', value: 1}
          - {labels: '{alertname="OrchestratorWorkerStuck"}', value: 1}
          - {labels: '{alertname="OrchestratorLeasesLost"}', value: 1}
          - {labels: '{alertname="OrchestratorRunsFailing"}', value: 1}
          - {labels: '{alertname="OrchestratorRequestsFailing"}', value: 1}

  - name: silence means that no coordinator is left
    interval: 1m
    input_series:
      - {series: orchestrator_redis_up, values: 1+0x5}
    promql_expr_test:
      - expr: *firing
        eval_time: 30m
        exp_samples:
          - {labels: '{alertname="OrchestratorNoCoordinator"}', value: 1}
