# promtool test rules alerts.test.yml
# In each test, node `a` has the fault and the others come close to it.
rule_files: [alerts.yml]

tests:
  - name: connections outgrow rate and deadline
    interval: 1m
    input_series:
      - { series: 'neap_connections{instance="a"}', values: 9000x9 12000x30 }
      - { series: 'neap_drain_capacity_connections{instance="a"}', values: 9750x40 }
      # Just within its capacity.
      - { series: 'neap_connections{instance="b"}', values: 9750x40 }
      - { series: 'neap_drain_capacity_connections{instance="b"}', values: 9750x40 }
      # Above it only while it holds the clients of a node that restarts.
      - { series: 'neap_connections{instance="c"}', values: 9000x19 12000x7 9000x12 }
      - { series: 'neap_drain_capacity_connections{instance="c"}', values: 9750x40 }
      # Its drain is unpaced, so it has no capacity.
      - { series: 'neap_connections{instance="d"}', values: 50000x40 }
    alert_rule_test:
      - { alertname: NeapDrainOutgrown, eval_time: 24m }
      - alertname: NeapDrainOutgrown
        eval_time: 25m
        exp_alerts:
          - exp_labels: { instance: a, severity: warning }
            exp_annotations:
              summary: >-
                a has 12000 connections, more than drain.rate moves within drain.deadline. Raise
                either, or add nodes.

  - name: outages, but not restarts
    interval: 1m
    input_series:
      - { series: 'up{job="neap-gateway", instance="a"}', values: 1 0 0 0 }
      - { series: 'up{job="neap-gateway", instance="b"}', values: 1 1 0 0 }
      - { series: 'up{job="other", instance="c"}', values: 0 0 0 0 }
      - { series: 'neap_engine_up{instance="a"}', values: 1 1 0 0 }
      - { series: 'neap_engine_up{instance="b"}', values: 1 1 1 0 }
    alert_rule_test:
      - alertname: NeapNodeDown
        eval_time: 3m
        exp_alerts:
          - exp_labels: { job: neap-gateway, instance: a, severity: critical }
            exp_annotations: { summary: a does not answer. }
      - alertname: NeapEngineDown
        eval_time: 3m
        exp_alerts:
          - exp_labels: { instance: a, severity: critical }
            exp_annotations:
              summary: a cannot reach Redis, so logins and publications fail.

  - name: limits
    interval: 1m
    input_series:
      - { series: 'neap_connections{instance="a"}', values: 950x10 }
      - { series: 'neap_connections{instance="b"}', values: 900x10 }
      - { series: 'neap_connections_limit{instance="a"}', values: 1000x10 }
      - { series: 'neap_connections_limit{instance="b"}', values: 1000x10 }
      - { series: 'neap_queued_bytes{instance="a"}', values: 850x10 }
      - { series: 'neap_queued_bytes{instance="b"}', values: 800x10 }
      - { series: 'neap_queued_bytes_limit{instance="a"}', values: 1000x10 }
      - { series: 'neap_queued_bytes_limit{instance="b"}', values: 1000x10 }
    alert_rule_test:
      - alertname: NeapConnectionsNearLimit
        eval_time: 5m
        exp_alerts:
          - exp_labels: { instance: a, severity: warning }
            exp_annotations:
              summary: >-
                a is 95% full. Add nodes, or raise clients.max_connections and the limit on
                descriptors.
      - alertname: NeapQueuesNearLimit
        eval_time: 5m
        exp_alerts:
          - exp_labels: { instance: a, severity: warning }
            exp_annotations:
              summary: >-
                Unsent output on a is at 85% of clients.max_total_queue, beyond which clients are
                dropped.

  - name: loops
    interval: 1m
    input_series:
      - { series: 'neap_loop_lag_seconds{instance="a", loop="1"}', values: 0.25x20 }
      - { series: 'neap_loop_lag_seconds{instance="b", loop="1"}', values: 0x14 3 0x4 }
      - { series: 'neap_loop_busy_seconds_total{instance="a", loop="1"}', values: 0+54x30 }
      - { series: 'neap_loop_busy_seconds_total{instance="b", loop="1"}', values: 0+48x30 }
      - { series: 'neap_selector_rebuilds_total{instance="a", loop="1"}', values: 0+1x20 }
      - { series: 'neap_selector_rebuilds_total{instance="b", loop="1"}', values: 0x9 1x10 }
    alert_rule_test:
      - alertname: NeapLoopLagging
        eval_time: 20m
        exp_alerts:
          - exp_labels: { instance: a, loop: "1", severity: warning }
            exp_annotations:
              summary: Loop 1 of a keeps its clients waiting for 250ms.
      - alertname: NeapLoopSaturated
        eval_time: 25m
        exp_alerts:
          - exp_labels: { instance: a, loop: "1", severity: warning }
            exp_annotations:
              summary: Loop 1 of a is busy 90% of the time. Add cores or nodes.
      - alertname: NeapSelectorSpinning
        eval_time: 20m
        exp_alerts:
          - exp_labels: { instance: a, loop: "1", severity: warning }
            exp_annotations:
              summary: Loop 1 of a keeps rebuilding its selector.

  - name: the backend
    interval: 1m
    input_series:
      - { series: 'neap_backend_failures_total{instance="a", call="rpc"}', values: 0+10x20 }
      - { series: 'neap_backend_failures_total{instance="b", call="rpc"}', values: 0+4x20 }
      - { series: 'neap_backend_failures_total{instance="c", call="rpc"}', values: 0x20 }
      - { series: 'neap_backend_call_duration_seconds_count{instance="a", call="rpc"}', values: 0+100x20 }
      - { series: 'neap_backend_call_duration_seconds_count{instance="b", call="rpc"}', values: 0+100x20 }
      - { series: 'neap_backend_call_duration_seconds_count{instance="c", call="rpc"}', values: 0x20 }
      - { series: 'neap_dropped_events_total{instance="a"}', values: 0x14 7x5 }
      # A restart sets the counter back.
      - { series: 'neap_dropped_events_total{instance="b"}', values: 7x14 0x5 }
    alert_rule_test:
      - alertname: NeapBackendFailing
        eval_time: 20m
        exp_alerts:
          - exp_labels: { instance: a, call: rpc, severity: critical }
            exp_annotations:
              summary: Over 5% of the rpc calls from a fail.
      - alertname: NeapEventsDropped
        eval_time: 20m
        exp_alerts:
          - exp_labels: { instance: a, severity: warning }
            exp_annotations:
              summary: a has dropped events, since the backend is too far behind.

  - name: an engine that keeps failing
    interval: 1m
    input_series:
      - { series: 'neap_engine_failures_total{instance="a"}', values: 0+5x20 }
      - { series: 'neap_engine_failures_total{instance="b"}', values: 0x17 50x2 }
    alert_rule_test:
      - alertname: NeapEngineFailing
        eval_time: 19m
        exp_alerts:
          - exp_labels: { instance: a, severity: critical }
            exp_annotations:
              summary: The engine of a keeps failing. Redis may be full, or refuse writes.

  - name: gaps, by cluster
    interval: 1m
    input_series:
      - { series: 'neap_recoveries_total{job="a", outcome="gap"}', values: 0+30x20 }
      - { series: 'neap_recoveries_total{job="a", outcome="recovered"}', values: 0+70x20 }
      - { series: 'neap_recoveries_total{job="b", outcome="gap"}', values: 0+10x20 }
      - { series: 'neap_recoveries_total{job="b", outcome="recovered"}', values: 0+90x20 }
      # Too few to judge by.
      - { series: 'neap_recoveries_total{job="c", outcome="gap"}', values: 0+1x20 }
      - { series: 'neap_recoveries_total{job="c", outcome="recovered"}', values: 0x20 }
    alert_rule_test:
      - alertname: NeapRecoveriesFailing
        eval_time: 20m
        exp_alerts:
          - exp_labels: { job: a, severity: warning }
            exp_annotations:
              summary: 30% of recoveries find a gap. History is too short, or it was lost.
