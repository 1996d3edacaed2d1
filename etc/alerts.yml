# Alert rules for the output of "sessiond metrics". Add this file to rule_files in prometheus.yml.
groups:
  - name: gpu-sessiond
    rules:
      # The file of metrics stays as it was when the daemon stops answering, and is still scraped.
      - alert: SessiondNotAnswering
        expr: time() - sessiond_metrics_timestamp_seconds > 300
        for: 2m
        labels: { severity: critical }
        annotations:
          summary: The metrics of gpu-sessiond on {{ $labels.instance }} are more than 5 minutes old.
          description: 'The daemon, or the cron job that writes them, has stopped. Run: systemctl status sessiond'

      - alert: SessiondMetricsMissing
        expr: last_over_time(sessiond_metrics_timestamp_seconds[1d]) unless sessiond_metrics_timestamp_seconds
        for: 15m
        labels: { severity: warning }
        annotations:
          summary: '{{ $labels.instance }} no longer gives the metrics of gpu-sessiond.'
          description: Check that the node is up, and that node_exporter can read sessiond.prom.

      - alert: SessiondHasProblems
        expr: sessiond_problems > 0
        for: 10m
        labels: { severity: critical }
        annotations:
          summary: gpu-sessiond on {{ $labels.instance }} is not doing what its policy file says.
          description: 'To see the problems and their fixes, run: sudo sessiond doctor'

      - alert: SessiondGPUStuck
        expr: sessiond_gpus{state="stuck"} > 0
        for: 5m
        labels: { severity: critical }
        annotations:
          summary: A process on {{ $labels.instance }} was killed, but still has a GPU open.
          description: 'Reset the GPU, or reboot. To see which GPU it is, run: sessiond status'

      - alert: SessiondBookingBlocked
        expr: sessiond_gpus{state="pending"} > 0
        for: 15m
        labels: { severity: warning }
        annotations:
          summary: A booking on {{ $labels.instance }} cannot start, because another process has its GPU open.
          description: 'To see the process, run: sessiond status'

      # A process whose booking has ended ("overrun") may go on until someone needs its GPU, so it is left out.
      - alert: SessiondStrayProcesses
        expr: sum without (standing) (sessiond_strays{standing=~"stray|container"}) > 0
        for: 30m
        labels: { severity: warning }
        annotations:
          summary: Processes on {{ $labels.instance }} use a GPU without a job or a booking.
          description: 'To see them, run: sessiond status'

      - alert: SessiondScansStopped
        expr: sessiond_scan_age_seconds > 600
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: gpu-sessiond on {{ $labels.instance }} has not seen which processes use the GPUs for 10 minutes.
          description: 'GPUs cannot pass to their next user until it does. To see why, run: journalctl -t sessiond'

      - alert: SessiondLoginsSlow
        expr: >-
          rate(sessiond_login_decision_seconds_sum[15m]) / rate(sessiond_login_decision_seconds_count[15m]) > 1
        for: 15m
        labels: { severity: warning }
        annotations:
          summary: gpu-sessiond adds more than a second to the average login on {{ $labels.instance }}.
          description: 'systemd, Slurm or the user directory may be slow. Run: journalctl -t sessiond'
