# Prometheus rules. docs/how-to/runbook.md says what to do about each.
groups:
  - name: handoff-workbench
    rules:
      - alert: HandoffDown
        expr: absent(handoff_up{role="api"}) or absent(handoff_up{role="worker"})
        for: 2m
        labels: { severity: critical }
        annotations: { summary: "No {{ $labels.role }} process answers." }
      - alert: HandoffCannotReach
        expr: min by (part) (handoff_reachable) == 0
        for: 2m
        labels: { severity: critical }
        annotations: { summary: "A process cannot use: {{ $labels.part }}. Its /readyz says why." }
      - alert: HandoffWorkersBehind
        expr: max(handoff_ledger_lag_seconds) > 60 or max(handoff_log_lag_seconds) > 60
        for: 2m
        labels: { severity: critical }
        annotations: { summary: "Revocations, notices or the audit log lag behind the ledger." }
      - alert: HandoffCommandsPending
        expr: sum(rate(handoff_commands_total{verdict="pending"}[5m])) / sum(rate(handoff_commands_total[5m])) > 0.05
        for: 5m
        labels: { severity: critical }
        annotations: { summary: Commands wait for a worker. }
      - alert: HandoffTurningAway
        expr: sum by (code) (rate(handoff_refusals_total{code=~"unavailable|rate_limited"}[5m])) > 0.1
        for: 10m
        labels: { severity: warning }
        annotations: { summary: "Requests are turned away: {{ $labels.code }}." }
      - alert: HandoffForgeries
        expr: sum(rate(handoff_refusals_total{code=~"bad_signature|unknown_signer"}[5m])) > 0.1
        for: 10m
        labels: { severity: warning }
        annotations: { summary: Requests keep coming that no enrolled key has signed. }
      - alert: HandoffWorkflowsLost
        expr: sum(increase(handoff_resumed_total[15m])) > 0
        labels: { severity: warning }
        annotations: { summary: Open handoffs had no workflow and were resumed. }
      - alert: HandoffEscalationWaits
        expr: max(handoff_longest_wait_seconds{state="escalated"}) > 4 * 3600
        labels: { severity: warning }
        annotations: { summary: An escalated handoff has waited four hours for its person. }
