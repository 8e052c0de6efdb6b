# promtool test rules infrabench.test.yml
rule_files: [infrabench.yml]
tests:
  - interval: 1m
    input_series:
      - series: 'infrabench_fault{node="n1",device="gpu3",check="hardware",severity="fail",reason="Xid 79"}'
        values: 1x40
      - series: 'infrabench_fault{node="n2",device="gpu0",check="hardware",severity="warn"}'
        values: 1x40
    alert_rule_test:
      - alertname: InfrabenchFault
        eval_time: 1m
        exp_alerts:
          - exp_labels: {node: n1, device: gpu3, check: hardware, severity: critical}
            exp_annotations: {summary: "n1 gpu3 fails its hardware check"}
  - interval: 1m
    input_series:
      - series: 'infrabench_fault{node="n1",check="sensors",severity="incomplete"}'
        values: 1x40
    alert_rule_test:
      - {alertname: InfrabenchNodeUnverified, eval_time: 9m, exp_alerts: []}
      - alertname: InfrabenchNodeUnverified
        eval_time: 11m
        exp_alerts:
          - exp_labels: {node: n1, severity: warning}
            exp_annotations: {summary: "n1 cannot be shown to be healthy"}
  - interval: 1m
    input_series:
      - series: 'infrabench_fault{node="n1",device="gpu0",check="hardware",severity="warn"}'
        values: 1x40
    alert_rule_test:
      - {alertname: InfrabenchWarning, eval_time: 29m, exp_alerts: []}
      - alertname: InfrabenchWarning
        eval_time: 31m
        exp_alerts:
          - exp_labels: {node: n1, device: gpu0, check: hardware, severity: info}
            exp_annotations: {summary: "n1 gpu0 has a lasting hardware warning"}
  - interval: 1m
    input_series:
      - series: 'infrabench_node_up{node="n1"}'
        values: 1 0x10
      - series: 'infrabench_node_up{node="n2"}'
        values: 1x11
    alert_rule_test:
      - {alertname: InfrabenchNodeDown, eval_time: 2m, exp_alerts: []}
      - alertname: InfrabenchNodeDown
        eval_time: 4m
        exp_alerts:
          - exp_labels: {node: n1, severity: critical}
            exp_annotations: {summary: "n1 has stopped reporting"}
  - interval: 1m
    input_series:
      - series: 'up{job="j",instance="a"}'
        values: 1 0x10
      - series: 'up{job="other",instance="c"}'
        values: 0x11
      - series: 'infrabench_node_up{job="j",instance="a",node="n1"}'
        values: 1 stale
      - series: 'infrabench_node_up{job="j",instance="b",node="n2"}'
        values: 1x11
    alert_rule_test:
      - {alertname: InfrabenchCollectorDown, eval_time: 0m, exp_alerts: []}
      - alertname: InfrabenchCollectorDown
        eval_time: 4m
        exp_alerts:
          - exp_labels: {job: j, instance: a, severity: critical}
            exp_annotations: {summary: "A collector cannot be scraped, so its nodes are not being watched"}
  - interval: 1m
    input_series:
      - series: 'infrabench_requirement_met{requirement="token_latency",gating="true"}'
        values: 0x20
      - series: 'infrabench_requirement_met{requirement="fault_tolerance",gating="false"}'
        values: 0x20
      - series: 'infrabench_requirement_met{requirement="peak_fp16",gating="true",instance="a"}'
        values: 0x20
      - series: 'infrabench_requirement_ratio{requirement="peak_fp16",gating="true",instance="a"}'
        values: 0.6x20
      - series: 'infrabench_requirement_ratio{requirement="peak_fp16",gating="true",instance="b"}'
        values: 0.6x20
    alert_rule_test:
      - {alertname: InfrabenchRequirementNotMet, eval_time: 14m, exp_alerts: []}
      - alertname: InfrabenchRequirementNotMet
        eval_time: 16m
        exp_alerts:
          - exp_labels: {requirement: token_latency, severity: warning}
            exp_annotations: {summary: "The requirement token_latency is not met, or has no current result"}
  - interval: 1m
    input_series:
      - series: 'infrabench_stream_spooled_results{node="n1"}'
        values: 40x20
      - series: 'infrabench_stream_lag_seconds{node="n2"}'
        values: 0.1x20
    alert_rule_test:
      - {alertname: InfrabenchStreamBehind, eval_time: 9m, exp_alerts: []}
      - alertname: InfrabenchStreamBehind
        eval_time: 11m
        exp_alerts:
          - exp_labels: {node: n1, severity: warning}
            exp_annotations: {summary: "Results from n1 are late or not being stored"}
  - interval: 1m
    input_series:
      - series: 'infrabench_node_drained{node="n1"}'
        values: 0x10
      - series: 'infrabench_node_drained{node="n2"}'
        values: 1x10
    alert_rule_test:
      - {alertname: InfrabenchNotDrained, eval_time: 4m, exp_alerts: []}
      - alertname: InfrabenchNotDrained
        eval_time: 6m
        exp_alerts:
          - exp_labels: {node: n1, severity: warning}
            exp_annotations: {summary: "n1 is failing and still takes jobs"}
  - interval: 1m
    input_series:
      - series: 'infrabench_node_up{node="n1"}'
        values: 1x2
      - series: 'infrabench_node_up{node="n2"}'
        values: 1x2
      - series: 'infrabench_node_healthy{node="n1"}'
        values: 1x2
      - series: 'infrabench_node_healthy{node="n2"}'
        values: 0x2
      - series: 'infrabench_requirement_ratio{requirement="peak_fp16",instance="a"}'
        values: 0.25x2
      - series: 'infrabench_requirement_ratio{requirement="peak_fp16",instance="b"}'
        values: 0.5x2
    promql_expr_test:
      - expr: cluster:infrabench_nodes_up:sum
        eval_time: 1m
        exp_samples: [{labels: 'cluster:infrabench_nodes_up:sum', value: 2}]
      - expr: cluster:infrabench_nodes_healthy:sum
        eval_time: 1m
        exp_samples: [{labels: 'cluster:infrabench_nodes_healthy:sum', value: 1}]
      - expr: cluster:infrabench_peak_fp16:ratio
        eval_time: 1m
        exp_samples: [{labels: 'cluster:infrabench_peak_fp16:ratio', value: 0.75}]
