# For promtool. Each case says which alerts fire at a moment, and so also which do not.
rule_files: [alerts.yaml]
tests:
  - name: a healthy lone server
    interval: 1m
    input_series:
      - {series: 'up{job="muster",instance="s1"}', values: '1x900'}
      - {series: 'muster_build_info{job="muster",instance="s1"}', values: '1x900'}
      - {series: 'muster_quorum_tolerance{job="muster",instance="s1"}', values: '0x900'}
      - {series: 'muster_quorum_voters{job="muster",instance="s1"}', values: '1x900'}
      - {series: 'muster_backup_failing{job="muster",instance="s1"}', values: '0x900'}
      - {series: 'muster_backup_last_success_timestamp_seconds{job="muster",instance="s1"}', values: '0x900'}
      - {series: 'muster_certificate_expiry_timestamp_seconds{job="muster",instance="s1"}', values: '2592000x900'}
    promql_expr_test:
      - expr: &firing count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 14h
        exp_samples: []
  - name: S3 fails while backups on the disk succeed
    interval: 1m
    input_series:
      - {series: 'muster_backup_failing{job="muster",instance="s1"}', values: '1x90'}
      - {series: 'muster_backup_last_success_timestamp_seconds{job="muster",instance="s1"}', values: '0+60x90'}
    promql_expr_test:
      - expr: *firing
        eval_time: 30m
        exp_samples: []
      - expr: *firing
        eval_time: 70m
        exp_samples: [{labels: '{alertname="MusterBackupsFail"}', value: 1}]
  - name: no backup is even tried
    interval: 1m
    input_series:
      - {series: 'muster_backup_last_success_timestamp_seconds{job="muster",instance="s1"}', values: '0x2400'}
    promql_expr_test:
      - expr: *firing
        eval_time: 38h
        exp_samples: [{labels: '{alertname="MusterBackupOld"}', value: 1}]
  - name: a node goes silent, and so does another program
    interval: 1m
    input_series:
      - {series: 'up{job="muster",instance="s1"}', values: '1 1 0x20'}
      - {series: 'muster_build_info{job="muster",instance="s1"}', values: '1 1'}
      - {series: 'up{job="other",instance="x"}', values: '0x20'}
    promql_expr_test:
      - expr: *firing
        eval_time: 15m
        exp_samples: [{labels: '{alertname="MusterNodeSilent"}', value: 1}]
  - name: findings
    interval: 1m
    input_series:
      - {series: 'muster_findings{job="muster",instance="s1",code="disk-full",severity="error"}', values: '1x90'}
      - {series: 'muster_findings{job="muster",instance="s1",code="disk-slow",severity="warning"}', values: '1x90'}
    promql_expr_test:
      - expr: *firing
        eval_time: 1m
        exp_samples: []
      - expr: *firing
        eval_time: 5m
        exp_samples: [{labels: '{alertname="MusterError"}', value: 1}]
      - expr: *firing
        eval_time: 70m
        exp_samples: [{labels: '{alertname="MusterError"}', value: 1}, {labels: '{alertname="MusterLastingWarning"}', value: 1}]
  - name: a component keeps restarting
    interval: 1m
    input_series:
      - {series: 'muster_component_restarts_total{job="muster",instance="s1",component="kubelet"}', values: '0+1x20'}
    promql_expr_test:
      - expr: *firing
        eval_time: 1m
        exp_samples: []
      - expr: *firing
        eval_time: 10m
        exp_samples: [{labels: '{alertname="MusterComponentRestarts"}', value: 1}]
  - name: one of three servers is down
    interval: 1m
    input_series:
      - {series: 'muster_quorum_tolerance{job="muster",instance="s1"}', values: '0x20'}
      - {series: 'muster_quorum_voters{job="muster",instance="s1"}', values: '3x20'}
    promql_expr_test:
      - expr: *firing
        eval_time: 10m
        exp_samples: [{labels: '{alertname="MusterQuorumAtRisk"}', value: 1}]
  - name: a certificate is not renewed
    interval: 1m
    input_series:
      - {series: 'muster_certificate_expiry_timestamp_seconds{job="muster",instance="s1",certificate="kubelet"}', values: '86400x20'}
    promql_expr_test:
      - expr: *firing
        eval_time: 15m
        exp_samples: [{labels: '{alertname="MusterCertificateEnds"}', value: 1}]
