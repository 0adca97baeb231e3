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
        expr: tidewright_policy_count >= tidewright_policy_max > 0
        for: 30m
        annotations:
          summary: "{{ $labels.policy }} has no room to grow."

      - alert: TidewrightPluginRestarting
        expr: increase(tidewright_plugin_restarts_total[15m]) > 3
        annotations:
          summary: "The plugin {{ $labels.plugin_name }} keeps ending."
