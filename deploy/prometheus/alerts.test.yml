# promtool test rules alerts.test.yml
rule_files: [alerts.yml]
evaluation_interval: 1m

tests:
  - name: a target that stays down, and not one that restarts or is another's
    interval: 1m
    input_series:
      - {series: 'up{job="rowtide-worker", instance="dead"}', values: 1 0x5}
      - {series: 'up{job="rowtide-server", instance="restarted"}', values: 1 1 1 0 1 1}
      - {series: 'up{job="node", instance="other"}', values: 0x5}
    alert_rule_test:
      - {alertname: RowtideTargetDown, eval_time: 2m}
      - alertname: RowtideTargetDown
        eval_time: 3m
        exp_alerts:
          - exp_labels: {severity: critical, job: rowtide-worker, instance: dead}
            exp_annotations:
              summary: Prometheus cannot scrape dead for rowtide-worker.
              action: Read the target's last error in Prometheus. Start the process. A 401 or 403 is the token, and a 503 or a timeout may be the log.

  - name: a process that keeps restarting, and not one that was upgraded
    interval: 1m
    input_series:
      - {series: 'process_start_time_seconds{job="rowtide-worker", instance="looping"}', values: 0+60x3}
      - {series: 'process_start_time_seconds{job="rowtide-server", instance="upgraded"}', values: 0 0 100 100}
    alert_rule_test:
      - {alertname: RowtideRestarting, eval_time: 2m}
      - alertname: RowtideRestarting
        eval_time: 3m
        exp_alerts:
          - exp_labels: {severity: warning, job: rowtide-worker, instance: looping}
            exp_annotations:
              summary: looping of rowtide-worker has restarted 3 times in 15 minutes.
              action: Read its log. If that ends with no error, see whether the kernel killed it for memory.

  - name: figures that nothing gives any more, and not while a worker outlives the servers
    interval: 1m
    input_series:
      - {series: 'rowtide_workers{job="rowtide-worker"}', values: 1x12}
      - {series: 'rowtide_agent_state{job="rowtide-worker", agent="view(v)", state="running"}', values: 1x6 stale}
    alert_rule_test:
      - {alertname: RowtideUnwatched, eval_time: 11m}
      - alertname: RowtideUnwatched
        eval_time: 12m
        exp_alerts:
          - exp_labels: {severity: critical}
            exp_annotations:
              summary: Nothing reports on the agents or the workers, so their alerts cannot fire.
              action: See that `up` is 1 for a server or a worker. If so, its log says what is missing.

  - name: the loss of every worker is one alert, and not one for each agent or metric
    interval: 1m
    input_series:
      - {series: 'rowtide_workers{job="rowtide-server", instance="a"}', values: 2 1 0x8}
      - {series: 'rowtide_workers{job="rowtide-server", instance="b"}', values: 2 1 0x8}
      - {series: 'rowtide_agent_state{job="rowtide-server", agent="view(v)", state="no worker"}', values: _ _ 1x8}
      - {series: 'rowtide_metric_up{job="rowtide-sql", metric="of_v"}', values: 1 1 0x8}
    alert_rule_test:
      - {alertname: RowtideNoWorkers, eval_time: 3m}
      - {alertname: RowtideAgentStopped, eval_time: 8m}
      - {alertname: RowtideSqlMetricBroken, eval_time: 8m}
      - alertname: RowtideNoWorkers
        eval_time: 4m
        exp_alerts:
          - exp_labels: {severity: critical}
            exp_annotations:
              summary: No worker is running, so views, archives and connectors stand still.
              action: Start `rowtide worker`, or read its log. Publishing goes on, and nothing is lost.

  - name: an agent that keeps failing between restarts, and not one that failed once or is paused
    interval: 30s
    input_series:
      - {series: 'rowtide_workers{job="rowtide-server"}', values: 1x8}
      - series: 'rowtide_agent_state{job="rowtide-server", agent="sink(s)", state="failed"}'
        values: 1 1 stale 1 stale 1 stale 1 stale
      - {series: 'rowtide_agent_state{job="rowtide-server", agent="view(once)", state="failed"}', values: 1 stale}
      - {series: 'rowtide_agent_state{job="rowtide-server", agent="view(idle)", state="paused"}', values: 1x8}
    alert_rule_test:
      - {alertname: RowtideAgentStopped, eval_time: 2m}
      - alertname: RowtideAgentStopped
        eval_time: 4m
        exp_alerts:
          - exp_labels: {severity: critical, agent: sink(s)}
            exp_annotations:
              summary: sink(s) is failing, or has no worker.
              action: Read its error in SHOW VIEWS, SHOW SOURCES, SHOW SINKS or a worker's log. It is retried by itself.

  - name: lasting lag, and not a paused agent's or the sum of two servers' figures
    interval: 1m
    input_series:
      - {series: 'rowtide_agent_lag_offsets{job="rowtide-server", agent="view(slow)"}', values: 250000x10}
      - {series: 'rowtide_agent_lag_offsets{job="rowtide-server", agent="view(ok)", instance="a"}', values: 60000x10}
      - {series: 'rowtide_agent_lag_offsets{job="rowtide-server", agent="view(ok)", instance="b"}', values: 60000x10}
      - {series: 'rowtide_agent_lag_offsets{job="rowtide-server", agent="view(idle)"}', values: 900000x10}
      - {series: 'rowtide_agent_state{job="rowtide-server", agent="view(idle)", state="paused"}', values: 1x10}
    alert_rule_test:
      - {alertname: RowtideAgentLagging, eval_time: 9m}
      - alertname: RowtideAgentLagging
        eval_time: 10m
        exp_alerts:
          - exp_labels: {severity: warning, agent: view(slow)}
            exp_annotations:
              summary: view(slow) is 250k offsets behind.
              action: Wait if the lag is falling, as in a backfill. If not, see that it is running, and add workers, up to one for each partition.

  - name: suspense that keeps growing, and not one bad batch or a large old heap
    interval: 1m
    input_series:
      - {series: 'rowtide_suspense_entries{job="rowtide-server", table="main.leaky"}', values: 0+2x30}
      - {series: 'rowtide_suspense_entries{job="rowtide-server", table="main.once"}', values: 0x9 500x20}
      - {series: 'rowtide_suspense_entries{job="rowtide-server", table="main.old"}', values: 9000x30}
    alert_rule_test:
      - {alertname: RowtideSuspenseGrowing, eval_time: 24m}
      - alertname: RowtideSuspenseGrowing
        eval_time: 25m
        exp_alerts:
          - exp_labels: {severity: warning, table: main.leaky}
            exp_annotations:
              summary: The suspense of main.leaky keeps growing, and holds 50 entries.
              action: Run `rowtide suspense list main.leaky`, mend the publisher or the table, and retry them.

  - name: WAL that stays, though only a worker reaches the database and a scrape lacks it, and not a peak
    interval: 30s
    input_series:
      - series: 'rowtide_source_retained_bytes{job="rowtide-worker", connector="shop"}'
        values: 6442450944x5 stale 6442450944x3
      - {series: 'rowtide_source_retained_bytes{job="rowtide-server", connector="peak"}', values: 0x7 9e9x2}
    alert_rule_test:
      - {alertname: RowtideSourceRetainsWal, eval_time: 4m}
      - alertname: RowtideSourceRetainsWal
        eval_time: 5m
        exp_alerts:
          - exp_labels: {severity: critical, connector: shop}
            exp_annotations:
              summary: A database keeps 6GiB of WAL for the source shop.
              action: Resume or mend the source before that database's disk fills. DROP SOURCE frees it all.

  - name: a metric that stays broken, and not one that missed a scrape
    interval: 1m
    input_series:
      - {series: 'rowtide_metric_up{job="rowtide-sql", metric="broken"}', values: 0x5}
      - {series: 'rowtide_metric_up{job="rowtide-sql", metric="slow_once"}', values: 1 1 1 1 1 0}
    alert_rule_test:
      - {alertname: RowtideSqlMetricBroken, eval_time: 4m}
      - alertname: RowtideSqlMetricBroken
        eval_time: 5m
        exp_alerts:
          - exp_labels: {severity: warning, metric: broken}
            exp_annotations:
              summary: The SQL metric broken gives no series.
              action: Read its error in SHOW METRICS. Mend the view that it reads, or use CREATE OR REPLACE METRIC.

  - name: a goal that stays missed, and not one that is missed for a window
    interval: 30s
    input_series:
      - {series: 'rowtide_policy_met{job="rowtide-server", policy="care", goal="response_time"}', values: 0x40}
      - {series: 'rowtide_policy_met{job="rowtide-server", policy="care", goal="availability"}', values: 0x30 1x9}
    alert_rule_test:
      - {alertname: RowtidePolicyMissed, eval_time: 19m}
      - alertname: RowtidePolicyMissed
        eval_time: 20m
        exp_alerts:
          - exp_labels: {severity: warning, policy: care, goal: response_time}
            exp_annotations:
              summary: The policy care is missing its response_time goal.
              action: Read the reason in system.advice, and run the statement that it gives.
