# For "promtool test rules". ALERTS lists what fires, so each case also shows that no other rule does.
rule_files: [/usr/local/share/sessiond/alerts.yml]
tests:
  - name: a busy machine in good health, with short troubles
    interval: 1m
    input_series:
      - { series: 'sessiond_metrics_timestamp_seconds{instance="a"}', values: 0+60x60 }
      - { series: 'sessiond_problems{instance="a"}', values: 0x54 1x5 }
      - { series: 'sessiond_gpus{instance="a",state="claimed"}', values: 4x60 }
      - { series: 'sessiond_gpus{instance="a",state="stuck"}', values: 0x60 }
      - { series: 'sessiond_gpus{instance="a",state="pending"}', values: 0x54 1x5 }
      - { series: 'sessiond_strays{instance="a",standing="overrun"}', values: 3x60 }
      - { series: 'sessiond_strays{instance="a",standing="stray"}', values: 0x44 1x15 }
      - { series: 'sessiond_scan_age_seconds{instance="a"}', values: 9x60 }
      - { series: 'sessiond_login_decision_seconds_sum{instance="a"}', values: 0+2x60 }
      - { series: 'sessiond_login_decision_seconds_count{instance="a"}', values: 0+100x60 }
      - { series: 'sessiond_login_decision_seconds_sum{instance="idle"}', values: 9x60 }
      - { series: 'sessiond_login_decision_seconds_count{instance="idle"}', values: 1x60 }
    promql_expr_test:
      - { expr: 'ALERTS{alertstate="firing"}', eval_time: 1h, exp_samples: [] }

  - name: one lasting fault on each machine
    interval: 1m
    input_series:
      - { series: 'sessiond_metrics_timestamp_seconds{instance="dead"}', values: 0+60x50 3000x9 }
      - { series: 'sessiond_metrics_timestamp_seconds{instance="gone"}', values: 0+60x30 stale }
      - { series: 'sessiond_problems{instance="problem"}', values: 1x60 }
      - { series: 'sessiond_gpus{instance="stuck",state="stuck"}', values: 1x60 }
      - { series: 'sessiond_gpus{instance="pending",state="pending"}', values: 2x60 }
      - { series: 'sessiond_strays{instance="stray",standing="stray"}', values: 1x60 }
      - { series: 'sessiond_strays{instance="docker",standing="container"}', values: 1x60 }
      - { series: 'sessiond_scan_age_seconds{instance="blind"}', values: 0+60x60 }
      - { series: 'sessiond_login_decision_seconds_sum{instance="slow"}', values: 0+6x60 }
      - { series: 'sessiond_login_decision_seconds_count{instance="slow"}', values: 0+2x60 }
    promql_expr_test:
      - expr: count by (alertname, instance) (ALERTS{alertstate="firing"})
        eval_time: 1h
        exp_samples:
          - { labels: '{alertname="SessiondNotAnswering",instance="dead"}', value: 1 }
          - { labels: '{alertname="SessiondMetricsMissing",instance="gone"}', value: 1 }
          - { labels: '{alertname="SessiondHasProblems",instance="problem"}', value: 1 }
          - { labels: '{alertname="SessiondGPUStuck",instance="stuck"}', value: 1 }
          - { labels: '{alertname="SessiondBookingBlocked",instance="pending"}', value: 1 }
          - { labels: '{alertname="SessiondStrayProcesses",instance="stray"}', value: 1 }
          - { labels: '{alertname="SessiondStrayProcesses",instance="docker"}', value: 1 }
          - { labels: '{alertname="SessiondScansStopped",instance="blind"}', value: 1 }
          - { labels: '{alertname="SessiondLoginsSlow",instance="slow"}', value: 1 }
    alert_rule_test:
      - alertname: SessiondGPUStuck
        eval_time: 1h
        exp_alerts:
          - exp_labels: { instance: stuck, state: stuck, severity: critical }
            exp_annotations:
              summary: A process on stuck was killed, but still has a GPU open.
              description: 'Reset the GPU, or reboot. To see which GPU it is, run: sessiond status'
