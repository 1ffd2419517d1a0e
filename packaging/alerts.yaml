# Prometheus rules for the figures that nodes serve at their metrics-address.
groups:
  - name: muster
    rules:
      - alert: MusterNodeSilent
        expr: up == 0 and on (job, instance) max_over_time(muster_build_info[1d])
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "Muster on {{ $labels.instance }} does not answer. Run muster status there."
      - alert: MusterError
        expr: muster_findings{severity="error"} > 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} reports {{ $labels.code }}. muster status there gives the fix."
      - alert: MusterLastingWarning
        expr: muster_findings{severity="warning"} > 0
        for: 1h
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} reports {{ $labels.code }}. muster status there gives the fix."
      - alert: MusterComponentRestarts
        expr: increase(muster_component_restarts_total[30m]) > 3
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.component }} keeps restarting on {{ $labels.instance }}. Read it with muster logs."
      - alert: MusterQuorumAtRisk
        expr: muster_quorum_tolerance < 1 and muster_quorum_voters > 1
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "As {{ $labels.instance }} sees it, the cluster cannot afford to lose another server."
      - alert: MusterCertificateEnds
        expr: muster_certificate_expiry_timestamp_seconds - time() < 5 * 86400
        for: 10m
        labels: {severity: critical}
        annotations:
          summary: "The certificate {{ $labels.certificate }} on {{ $labels.instance }} ends within five days."
      - alert: MusterBackupsFail
        expr: max by (job) (muster_backup_failing) == 1
        for: 1h
        labels: {severity: critical}
        annotations:
          summary: "Scheduled backups are not taken, or do not reach S3. muster status on a server says why."
      - alert: MusterBackupOld
        expr: time() - max by (job) (muster_backup_last_success_timestamp_seconds) > 86400
        for: 13h
        labels: {severity: critical}
        annotations:
          summary: "The cluster has no backup from the last day."
