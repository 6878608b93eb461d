groups:
  - name: governed-memory
    rules:
      - alert: MemoryDown
        expr: up{job="governed-memory"} == 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: The memory server does not answer.

      # Not increase(), which misses a counter's first value. A restart verifies again, and clears it.
      - alert: VerificationFailed
        expr: >-
          sum(governed_memory_verifications_total{governed_memory_outcome="failed"}
          or governed_memory_operation_duration_seconds_count{error_type="TamperedError"}) > 0
        labels: {severity: critical}
        annotations:
          summary: The ledger was changed from outside. Run `governed-memory audit verify` for each tenant.

      - alert: CallsFailing
        expr: >-
          (sum(rate(governed_memory_operation_duration_seconds_count{error_type=~"StorageError|EmbedderError"}[5m]))
          or vector(0)) / sum(rate(governed_memory_operation_duration_seconds_count[5m])) > 0.05
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: The database or the embedder fails. Run `governed-memory doctor`.

      - alert: ReviewWaiting
        expr: max(governed_memory_reviews_oldest_seconds) > 3600
        labels: {severity: warning}
        annotations:
          summary: A review has waited for over an hour, and an agent may be paused on it.

      - alert: WebhookUndelivered
        expr: max(governed_memory_webhooks_oldest_seconds) > 900
        labels: {severity: warning}
        annotations:
          summary: A receiver does not take its messages, so nobody hears of reviews. The server's log says why.

      - alert: ManyActionsStopped
        expr: >-
          sum(rate(governed_memory_decisions_total{governed_memory_tool!="",governed_memory_verdict=~"deny|hold"}[15m]))
          / sum(rate(governed_memory_decisions_total{governed_memory_tool!=""}[15m])) > 0.25
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: A quarter of actions are denied or held. `governed-memory report` shows whether the policy is too strict.

      - alert: SlowCalls
        expr: >-
          histogram_quantile(0.95, sum by (le) (rate(
          governed_memory_operation_duration_seconds_bucket{governed_memory_operation=~"search|write|authorize"}[5m]))) > 1
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: One call in twenty takes over a second.
