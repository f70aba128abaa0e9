groups:
  - name: pawl
    rules:
      - alert: PawlNodeDown
        expr: up{job="pawl"} == 0
        for: 1m
        labels: { severity: warning }
        annotations: { summary: "{{ $labels.instance }} does not answer." }
      - alert: PawlRed
        expr: pawl_cluster_health{status="red"} == 1
        for: 30s
        labels: { severity: critical }
        annotations: { summary: "Raft or a shard cannot serve. `pawl status` says why." }
      - alert: PawlYellow
        expr: pawl_cluster_health{status="yellow"} == 1
        for: 10m
        labels: { severity: warning }
        annotations: { summary: "A copy is missing or damaged. `pawl status` says which." }
      - alert: PawlDiskFull
        expr: pawl_disk_full == 1
        labels: { severity: critical }
        annotations: { summary: "{{ $labels.instance }} takes no documents." }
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
        annotations: { summary: "{{ $labels.instance }} has damage that it cannot repair. Its log says what." }
      - alert: PawlWritesInDoubt
        # The series begins with the first such answer, which `increase` would miss.
        expr: >
          pawl_http_requests_total{status="500"}
          unless pawl_http_requests_total{status="500"} == pawl_http_requests_total offset 5m
        labels: { severity: warning }
        annotations: { summary: "Clients were told that a write's outcome is unknown." }
      - alert: PawlSlowDisk
        expr: histogram_quantile(0.99, rate(pawl_journal_sync_duration_seconds_bucket[5m])) > 0.25
        for: 10m
        labels: { severity: warning }
        annotations: { summary: "Syncs on {{ $labels.instance }} hold up every write." }
      - alert: PawlUnsteady
        expr: sum(increase(pawl_raft_elections_won_total[15m])) > 5
        labels: { severity: warning }
        annotations: { summary: "Raft keeps changing its leader." }
