# docs/runbook.md has an entry for each alert.
groups:
  - name: infrabench.records
    rules:
      - record: cluster:infrabench_nodes_up:sum
        expr: sum(infrabench_node_up)
      - record: cluster:infrabench_nodes_healthy:sum
        expr: sum(infrabench_node_healthy)
      # Over every collector. Each one's own figure covers only its nodes.
      - record: cluster:infrabench_peak_fp16:ratio
        expr: sum(infrabench_requirement_ratio{requirement="peak_fp16"})
  - name: infrabench.alerts
    rules:
      - alert: InfrabenchFault
        expr: max by (node, device, check) (infrabench_fault{severity="fail"})
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.node }} {{ $labels.device }} fails its {{ $labels.check }} check"
      - alert: InfrabenchNodeUnverified
        expr: max by (node) (infrabench_fault{severity="incomplete"})
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.node }} cannot be shown to be healthy"
      - alert: InfrabenchWarning
        expr: max by (node, device, check) (infrabench_fault{severity="warn"})
        for: 30m
        labels: {severity: info}
        annotations:
          summary: "{{ $labels.node }} {{ $labels.device }} has a lasting {{ $labels.check }} warning"
      - alert: InfrabenchNodeDown
        expr: max by (node) (infrabench_node_up) == 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.node }} has stopped reporting"
      - alert: InfrabenchCollectorDown
        expr: absent(infrabench_node_up) or (up == 0 and on (job, instance) last_over_time(infrabench_node_up[1d]) >= 0)
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "A collector cannot be scraped, so its nodes are not being watched"
      - alert: InfrabenchRequirementNotMet
        expr: >-
          max by (requirement) (infrabench_requirement_met{gating="true", requirement!="peak_fp16"}) == 0
          or (sum by (requirement) (infrabench_requirement_ratio{gating="true", requirement="peak_fp16"})
              or max by (requirement) (infrabench_requirement_met{gating="true", requirement="peak_fp16"})) < 1
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "The requirement {{ $labels.requirement }} is not met, or has no current result"
      - alert: InfrabenchStreamBehind
        expr: max by (node) (infrabench_stream_lag_seconds > 30 or infrabench_stream_spooled_results > 0)
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "Results from {{ $labels.node }} are late or not being stored"
      - alert: InfrabenchNotDrained
        expr: max by (node) (infrabench_node_drained) == 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.node }} is failing and still takes jobs"
