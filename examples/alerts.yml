# Prometheus rules for an agent with `telemetry { prometheus_metrics = true }`, scraped as the job "tidewright".
groups:
  - name: tidewright
    rules:
      - alert: TidewrightHasNoLeader
        expr: absent(tidewright_leader == 1)
        for: 3m
        annotations:
          summary: No agent is scaling. Run `tidewright status`.

      - alert: TidewrightPolicyFailing
        # Raise 600 above your longest evaluation_interval.
        expr: time() - tidewright_policy_last_success_seconds > 600
        for: 2m
        annotations:
          summary: "{{ $labels.policy }} keeps failing. Run `tidewright explain {{ $labels.policy }}`."

      - alert: TidewrightPolicyErrors
        expr: increase(tidewright_policy_errors_total[15m]) > 10
        annotations:
          summary: "{{ $labels.policy }} has errors at the stage {{ $labels.stage }}."

      - alert: TidewrightPolicyBroken
        expr: tidewright_policy_broken > 0
        for: 10m
        annotations:
          summary: A policy cannot be read, and runs in its last good version or not at all.

      - alert: TidewrightAtMax
        # Nodes that are leaving still take up their places.
        expr: tidewright_policy_count + tidewright_policy_leaving >= tidewright_policy_max > 0
        for: 30m
        annotations:
          summary: "{{ $labels.policy }} has no room to grow."

      - alert: TidewrightLaunchesFailing
        # It fires even while another group takes over, since that one costs more. A failed order is soon withdrawn and
        # tried again later, so it looks back over the gaps.
        expr: max_over_time((tidewright_group_unfilled_launches + tidewright_group_backed_off)[10m:30s]) > 0
        for: 20m
        annotations:
          summary: "{{ $labels.group }} cannot launch. `tidewright status` has the cloud's reason."

      - alert: TidewrightWorkBlocked
        # Raise this above the time that your nodes take to join. The gauge is absent while the target gives no count.
        expr: last_over_time(tidewright_pool_blocked_allocations[3m]) > 0
        for: 15m
        annotations:
          summary: "Work keeps waiting for nodes of {{ $labels.policy }}. Run `tidewright explain {{ $labels.policy }}`."

      - alert: TidewrightWorkUnplaceable
        expr: last_over_time(tidewright_pool_unplaceable_allocations[3m]) > 0
        for: 10m
        annotations:
          summary: "No node of {{ $labels.policy }} can run some work. `tidewright status` names it."

      - alert: TidewrightPluginRestarting
        expr: increase(tidewright_plugin_restarts_total[15m]) > 3
        annotations:
          summary: "The plugin {{ $labels.plugin_name }} keeps ending."
