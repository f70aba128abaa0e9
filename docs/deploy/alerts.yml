groups:
  - name: pawl
    rules:
      - alert: PawlNodeDown
        expr: up{job="pawl"} == 0
        for: 1m
        labels: { severity: warning }
        annotations: { summary: "{{ $labels.instance }} is not responding." }
      - alert: PawlRed
        expr: pawl_cluster_health{status="red"} == 1
        for: 30s
        labels: { severity: critical }
        annotations: { summary: "Raft or a shard is unavailable. Run `pawl status` for the reason." }
      - alert: PawlYellow
        expr: pawl_cluster_health{status="yellow"} == 1
        for: 10m
        labels: { severity: warning }
        annotations: { summary: "A shard copy is missing or damaged. Run `pawl status` to find it." }
      - alert: PawlDiskFull
        expr: pawl_disk_full == 1
        labels: { severity: critical }
        annotations: { summary: "The disk of {{ $labels.instance }} is nearly full, so new documents are rejected." }
      - alert: PawlDiskStalled
        expr: pawl_disk_stalled == 1
        labels: { severity: critical }
        annotations: { summary: "The disk of {{ $labels.instance }} is slow or hung." }
      - alert: PawlDiskDamagesData
        expr: >
          increase(pawl_table_rows_repaired_total[1h]) + increase(pawl_table_metadata_repaired_total[1h])
          + increase(pawl_table_holes_found_total[1h]) + increase(pawl_journal_files_repaired_total[1h]) > 0
        labels: { severity: warning }
        annotations: { summary: "{{ $labels.instance }} has repaired damage. Its disk may be failing." }
      - alert: PawlDamageNotRepaired
        expr: pawl_copies_damaged > 0
        for: 5m
        labels: { severity: critical }
        annotations: { summary: "{{ $labels.instance }} has damage that it cannot repair. See its log for details." }
      - alert: PawlWritesInDoubt
        # The series does not exist before the first 500 response, so `increase` would miss it.
        expr: >
          pawl_http_requests_total{status="500"}
          unless pawl_http_requests_total{status="500"} == pawl_http_requests_total offset 5m
        labels: { severity: warning }
        annotations: { summary: "Requests returned 500, so the outcome of some writes may be unknown." }
      - alert: PawlSlowDisk
        expr: histogram_quantile(0.99, rate(pawl_journal_sync_duration_seconds_bucket[5m])) > 0.25
        for: 10m
        labels: { severity: warning }
        annotations: { summary: "Slow disk syncs on {{ $labels.instance }} are delaying every write." }
      - alert: PawlSearchIndexBehind
        expr: pawl_search_lag_seconds > 60
        for: 10m
        labels: { severity: warning }
        annotations: { summary: "The search index of [{{ $labels.index }}][{{ $labels.shard }}] on {{ $labels.instance }} is far behind." }
      - alert: PawlUnsteady
        expr: sum(increase(pawl_raft_elections_won_total[15m])) > 5
        labels: { severity: warning }
        annotations: { summary: "The Raft leader is changing frequently." }
