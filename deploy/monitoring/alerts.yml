# Alerts on nodewise's /metrics. List this file under rule_files in prometheus.yml.
groups:
  - name: nodewise
    rules:
      - alert: NodewiseDown
        expr: up{job="nodewise"} == 0
        for: 15m
        labels: { severity: warning }
        annotations:
          summary: Prometheus cannot read nodewise. Check its service, and the token.
      - alert: NodewiseDataStale
        expr: time() - nodewise_data_end_timestamp_seconds > 6 * 3600
        for: 15m
        labels: { severity: warning }
        annotations:
          summary: "The data of {{ $labels.cluster }} is {{ $value | humanizeDuration }} old. Run `nodewise sync`."
      - alert: NodewiseSourceFailing
        expr: nodewise_source_failing == 1
        for: 1h
        labels: { severity: warning }
        annotations:
          summary: "nodewise cannot read {{ $labels.source }}. `nodewise status` says why."
      - alert: NodewiseNodeCritical
        expr: nodewise_node_band{band="critical"} == 1
        for: 15m
        labels: { severity: critical }
        annotations:
          summary: "{{ $labels.node }} is critical. `nodewise warnings` has the line that drains it."
      - alert: NodewiseAccountWastesGpus
        expr: >-
          nodewise_account_own_wasted_gpu_hours{account!="(other)"} > 100
          and nodewise_account_own_wasted_gpu_hours / nodewise_account_gpu_hours > 0.5
        for: 1h
        labels: { severity: info }
        annotations:
          summary: "{{ $labels.account }} wasted {{ $value | humanize }} GPU-hours in a week, over half of what it held. See `nodewise waste`."
      - alert: NodewisePartitionFailsJobs
        expr: >-
          nodewise_partition_failed_jobs / nodewise_partition_ended_jobs > 0.4
          and nodewise_partition_ended_jobs >= 50
        for: 1h
        labels: { severity: warning }
        annotations:
          summary: "{{ $value | humanizePercentage }} of a week's jobs in {{ $labels.partition }} failed. See `nodewise failures`."
