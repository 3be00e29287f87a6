# Only NeapNodeDown depends on the name of the scrape job.
groups:
  - name: neap-gateway
    rules:
      - alert: NeapNodeDown
        expr: up{job="neap-gateway"} == 0
        for: 2m
        labels: { severity: critical }
        annotations:
          summary: "{{ $labels.instance }} does not answer."

      - alert: NeapEngineDown
        expr: neap_engine_up == 0
        for: 1m
        labels: { severity: critical }
        annotations:
          summary: "{{ $labels.instance }} cannot reach Redis, so logins and publications fail."

      - alert: NeapEngineFailing
        expr: rate(neap_engine_failures_total[2m]) > 0
        for: 5m
        labels: { severity: critical }
        annotations:
          summary: "The engine of {{ $labels.instance }} keeps failing. Redis may be full, or refuse writes."

      # A drain would still end on time, by sending clients to the other nodes faster than planned.
      - alert: NeapDrainOutgrown
        expr: neap_connections > neap_drain_capacity_connections
        for: 15m
        labels: { severity: warning }
        annotations:
          summary: >-
            {{ $labels.instance }} has {{ $value }} connections, more than drain.rate moves within
            drain.deadline. Raise either, or add nodes.

      - alert: NeapConnectionsNearLimit
        expr: neap_connections / neap_connections_limit > 0.9
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: >-
            {{ $labels.instance }} is {{ $value | humanizePercentage }} full. Add nodes, or raise
            clients.max_connections and the limit on descriptors.

      - alert: NeapQueuesNearLimit
        expr: neap_queued_bytes / neap_queued_bytes_limit > 0.8
        for: 2m
        labels: { severity: warning }
        annotations:
          summary: >-
            Unsent output on {{ $labels.instance }} is at {{ $value | humanizePercentage }} of
            clients.max_total_queue, beyond which clients are dropped.

      # The median, since a scrape samples one moment.
      - alert: NeapLoopLagging
        expr: quantile_over_time(0.5, neap_loop_lag_seconds[5m]) > 0.1
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: >-
            Loop {{ $labels.loop }} of {{ $labels.instance }} keeps its clients waiting for
            {{ $value | humanizeDuration }}.

      - alert: NeapLoopSaturated
        expr: rate(neap_loop_busy_seconds_total[5m]) > 0.85
        for: 15m
        labels: { severity: warning }
        annotations:
          summary: >-
            Loop {{ $labels.loop }} of {{ $labels.instance }} is busy
            {{ $value | humanizePercentage }} of the time. Add cores or nodes.

      - alert: NeapSelectorSpinning
        expr: increase(neap_selector_rebuilds_total[15m]) > 3
        labels: { severity: warning }
        annotations:
          summary: Loop {{ $labels.loop }} of {{ $labels.instance }} keeps rebuilding its selector.

      # A call that never got its turn is a failure without a duration, so the ratio can exceed 1.
      - alert: NeapBackendFailing
        expr: >-
          rate(neap_backend_failures_total[5m])
          / rate(neap_backend_call_duration_seconds_count[5m]) > 0.05
        for: 10m
        labels: { severity: critical }
        annotations:
          summary: Over 5% of the {{ $labels.call }} calls from {{ $labels.instance }} fail.

      - alert: NeapEventsDropped
        expr: increase(neap_dropped_events_total[10m]) > 0
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.instance }} has dropped events, since the backend is too far behind."

      # Some gaps are normal: a client may have been away for days.
      - alert: NeapRecoveriesFailing
        expr: >-
          sum by (job) (increase(neap_recoveries_total{outcome="gap"}[10m]))
          / (sum by (job) (increase(neap_recoveries_total[10m])) > 100) > 0.2
        for: 2m
        labels: { severity: warning }
        annotations:
          summary: >-
            {{ $value | humanizePercentage }} of recoveries find a gap. History is too short, or
            it was lost.
