# `promtool test rules alerts_test.yml`. Each rule is quiet at the first time, and fires at the second.
rule_files: [alerts.yml]
tests:
  - name: both agents stand by
    interval: 1m
    input_series:
      - series: 'tidewright_leader{instance="a"}'
        values: 1x10 0x10
      - series: 'tidewright_leader{instance="b"}'
        values: 0x21
    alert_rule_test:
      - eval_time: 12m
        alertname: TidewrightHasNoLeader
      - eval_time: 15m
        alertname: TidewrightHasNoLeader
        exp_alerts:
          - exp_labels: {}
            exp_annotations:
              summary: "No agent is scaling. Run `tidewright status`."

  - name: a policy stops succeeding
    interval: 1m
    input_series:
      - series: 'tidewright_policy_last_success_seconds{policy="web"}'
        values: 0+60x5 300x20
      - series: 'tidewright_policy_last_success_seconds{policy="fine"}'
        values: 0+60x26
    alert_rule_test:
      - eval_time: 15m
        alertname: TidewrightPolicyFailing
      - eval_time: 20m
        alertname: TidewrightPolicyFailing
        exp_alerts:
          - exp_labels: {policy: web}
            exp_annotations:
              summary: "web keeps failing. Run `tidewright explain web`."

  - name: a query fails often
    interval: 1m
    input_series:
      - series: 'tidewright_policy_errors_total{policy="web",stage="query"}'
        values: 1x15 1+3x10
    alert_rule_test:
      - eval_time: 15m
        alertname: TidewrightPolicyErrors
      - eval_time: 25m
        alertname: TidewrightPolicyErrors
        exp_alerts:
          - exp_labels: {policy: web, stage: query}
            exp_annotations:
              summary: "web has errors at the stage query."

  - name: a file stays broken
    interval: 1m
    input_series:
      - series: 'tidewright_policy_broken'
        values: 1x4 0 1x15
    alert_rule_test:
      - eval_time: 12m
        alertname: TidewrightPolicyBroken
      - eval_time: 17m
        alertname: TidewrightPolicyBroken
        exp_alerts:
          - exp_labels: {}
            exp_annotations:
              summary: "A policy cannot be read, and runs in its last good version or not at all."

  - name: leaving nodes hold a pool at max
    interval: 1m
    input_series:
      - series: 'tidewright_policy_count{policy="pool"}'
        values: 3x45
      - series: 'tidewright_policy_leaving{policy="pool"}'
        values: 1x9 2x35
      - series: 'tidewright_policy_max{policy="pool"}'
        values: 5x45
      - series: 'tidewright_policy_count{policy="off"}'
        values: 0x45
      - series: 'tidewright_policy_leaving{policy="off"}'
        values: 0x45
      - series: 'tidewright_policy_max{policy="off"}'
        values: 0x45
    alert_rule_test:
      - eval_time: 35m
        alertname: TidewrightAtMax
      - eval_time: 41m
        alertname: TidewrightAtMax
        exp_alerts:
          - exp_labels: {policy: pool}
            exp_annotations:
              summary: "pool has no room to grow."

  - name: spot is short, and each order is withdrawn; another group fails only once
    interval: 1m
    input_series:
      - series: 'tidewright_group_unfilled_launches{group="spot"}'
        values: 2 0x5 2 0x11 2 0x10
      - series: 'tidewright_group_backed_off{group="spot"}'
        values: 1x4 0x1 1x9 0x2 1x10
      - series: 'tidewright_group_unfilled_launches{group="large"}'
        values: 1 0x29
      - series: 'tidewright_group_backed_off{group="large"}'
        values: 1x4 0x25
    alert_rule_test:
      - eval_time: 19m
        alertname: TidewrightLaunchesFailing
      - eval_time: 22m
        alertname: TidewrightLaunchesFailing
        exp_alerts:
          - exp_labels: {group: spot}
            exp_annotations:
              summary: "spot cannot launch. `tidewright status` has the cloud's reason."

  - name: work waits for longer than a node takes
    interval: 1m
    input_series:
      - series: 'tidewright_pool_blocked_allocations{policy="pool"}'
        values: 2x4 0 2x5 stale 2x14
    alert_rule_test:
      - eval_time: 18m
        alertname: TidewrightWorkBlocked
      - eval_time: 22m
        alertname: TidewrightWorkBlocked
        exp_alerts:
          - exp_labels: {policy: pool}
            exp_annotations:
              summary: "Work keeps waiting for nodes of pool. Run `tidewright explain pool`."

  - name: work fits on no node
    interval: 1m
    input_series:
      - series: 'tidewright_pool_unplaceable_allocations{policy="pool"}'
        values: 0 1x15
    alert_rule_test:
      - eval_time: 9m
        alertname: TidewrightWorkUnplaceable
      - eval_time: 12m
        alertname: TidewrightWorkUnplaceable
        exp_alerts:
          - exp_labels: {policy: pool}
            exp_annotations:
              summary: "No node of pool can run some work. `tidewright status` names it."

  - name: a plugin keeps crashing
    interval: 1m
    input_series:
      - series: 'tidewright_plugin_restarts_total{plugin_name="prometheus"}'
        values: 0 1x14 1+1x10
    alert_rule_test:
      - eval_time: 15m
        alertname: TidewrightPluginRestarting
      - eval_time: 22m
        alertname: TidewrightPluginRestarting
        exp_alerts:
          - exp_labels: {plugin_name: prometheus}
            exp_annotations:
              summary: "The plugin prometheus keeps ending."
