# Every server and worker reports the whole deployment, so these take the max of their figures and never the sum.
# A scrape leaves out a figure that is slow to come. last_over_time keeps that from starting an alert afresh.
groups:
  - name: rowtide
    rules:
      - alert: RowtideTargetDown
        expr: up{job=~"rowtide-.+"} == 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "Prometheus cannot scrape {{ $labels.instance }} for {{ $labels.job }}."
          action: Read the target's last error in Prometheus. Start the process. A 401 or 403 is the token, and a 503 or a timeout may be the log.

      # A process that comes straight back is never down for long.
      - alert: RowtideRestarting
        expr: changes(process_start_time_seconds{job=~"rowtide-(server|worker)"}[15m]) >= 3
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} of {{ $labels.job }} has restarted {{ $value }} times in 15 minutes."
          action: Read its log. If that ends with no error, see whether the kernel killed it for memory.

      - alert: RowtideUnwatched
        expr: |
          absent(rowtide_agent_state{job=~"rowtide-(server|worker)"})
          or absent(rowtide_workers{job=~"rowtide-(server|worker)"})
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: Nothing reports on the agents or the workers, so their alerts cannot fire.
          action: See that `up` is 1 for a server or a worker. If so, its log says what is missing.

      - alert: RowtideNoWorkers
        expr: max(rowtide_workers{job=~"rowtide-(server|worker)"}) == 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: No worker is running, so views, archives and connectors stand still.
          action: Start `rowtide worker`, or read its log. Publishing goes on, and nothing is lost.

      # An agent that fails is restarted, and may look well at any one scrape.
      - alert: RowtideAgentStopped
        expr: |
          max by (agent) (max_over_time(rowtide_agent_state{job=~"rowtide-(server|worker)", state=~"failed|no worker"}[1m]))
          unless on () max(rowtide_workers{job=~"rowtide-(server|worker)"}) == 0
        for: 3m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.agent }} is failing, or has no worker."
          action: Read its error in SHOW VIEWS, SHOW SOURCES, SHOW SINKS or a worker's log. It is retried by itself.

      - alert: RowtideAgentLagging
        expr: |
          max by (agent) (last_over_time(rowtide_agent_lag_offsets{job=~"rowtide-(server|worker)"}[1m])) > 100000
          unless on (agent) last_over_time(rowtide_agent_state{job=~"rowtide-(server|worker)", state="paused"}[1m])
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.agent }} is {{ $value | humanize }} offsets behind."
          action: Wait if the lag is falling, as in a backfill. If not, see that it is running, and add workers, up to one for each partition.

      # One bad batch stops counting after 10 minutes, so only a steady trickle or flood lasts for 15.
      - alert: RowtideSuspenseGrowing
        expr: |
          max by (table) (last_over_time(rowtide_suspense_entries{job=~"rowtide-(server|worker)"}[1m]))
          > max by (table) (last_over_time(rowtide_suspense_entries{job=~"rowtide-(server|worker)"}[1m] offset 10m))
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "The suspense of {{ $labels.table }} keeps growing, and holds {{ $value | humanize }} entries."
          action: "Run `rowtide suspense list {{ $labels.table }}`, mend the publisher or the table, and retry them."

      - alert: RowtideSourceRetainsWal
        expr: |
          max by (connector) (last_over_time(rowtide_source_retained_bytes{job=~"rowtide-(server|worker)"}[1m]))
          > 5 * 1024^3
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "A database keeps {{ $value | humanize1024 }}B of WAL for the source {{ $labels.connector }}."
          action: Resume or mend the source before that database's disk fills. DROP SOURCE frees it all.

      # With no worker, every metric of a view goes stale.
      - alert: RowtideSqlMetricBroken
        expr: |
          max by (metric) (rowtide_metric_up{job="rowtide-sql"}) == 0
          unless on () max(rowtide_workers{job=~"rowtide-(server|worker)"}) == 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "The SQL metric {{ $labels.metric }} gives no series."
          action: Read its error in SHOW METRICS. Mend the view that it reads, or use CREATE OR REPLACE METRIC.

      # One bad moment stays in a policy's window for 15 minutes.
      - alert: RowtidePolicyMissed
        expr: max by (policy, goal) (last_over_time(rowtide_policy_met{job=~"rowtide-(server|worker)"}[1m])) == 0
        for: 20m
        labels: {severity: warning}
        annotations:
          summary: "The policy {{ $labels.policy }} is missing its {{ $labels.goal }} goal."
          action: Read the reason in system.advice, and run the statement that it gives.
