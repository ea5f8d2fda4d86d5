-- The metrics behind the accounting dashboard. Each statement may be run again.
--
-- A view keeps the totals, so a scrape reads a row for each project and machine however many days there are.
-- They are gauges, since a refund or a correction takes some back.

CREATE MATERIALIZED VIEW IF NOT EXISTS accounting.usage_totals WITH (history_retention = '1 hour', partitions = 1) AS
SELECT project, machine, sum(jobs) AS jobs, sum(processor_seconds) AS processor_seconds, sum(charged) AS credits,
       max(day) AS last_day
FROM accounting.usage GROUP BY project, machine;

CREATE METRIC IF NOT EXISTS accounting_charged WITH (help = 'Of all the jobs that have been charged.') AS
SELECT coalesce(sum(jobs), 0) AS jobs, coalesce(sum(processor_seconds), 0) AS processor_seconds,
       coalesce(sum(credits), 0) AS credits
FROM accounting.usage_totals;

CREATE METRIC IF NOT EXISTS accounting_paused WITH (help = '1 while that activity is paused.') AS
SELECT activity, count(pauses.activity) AS paused
FROM (VALUES ('collection'), ('charging')) AS activities (activity)
LEFT JOIN accounting.pauses USING (activity)
GROUP BY activity;

CREATE METRIC IF NOT EXISTS accounting_allocations WITH (help = 'Of all the active allocations.') AS
SELECT count(*) AS active, count(*) FILTER (balance <= 0) AS used_up, coalesce(sum(held), 0) AS held
FROM accounting.balances WHERE state = 'active';

-- Of the most active, so that the series are bounded however large the centre is.

CREATE METRIC IF NOT EXISTS accounting_project WITH (help = 'Of the 50 projects that were last charged.') AS
SELECT project, sum(processor_seconds) AS processor_seconds, sum(credits) AS credits
FROM accounting.usage_totals GROUP BY project
ORDER BY max(last_day) DESC, sum(credits) DESC, project LIMIT 50;

CREATE METRIC IF NOT EXISTS accounting_machine WITH (help = 'Of the 50 machines that last ran a job.') AS
SELECT machine, sum(processor_seconds) AS processor_seconds, sum(credits) AS credits
FROM accounting.usage_totals GROUP BY machine
ORDER BY max(last_day) DESC, sum(credits) DESC, machine LIMIT 50;

CREATE METRIC IF NOT EXISTS accounting_allocation WITH (help = 'Of the 100 active allocations that are most used.') AS
SELECT allocation, project, granted + transferred AS credits, spent, held, balance, ends_on + 1 AS ends_seconds
FROM accounting.balances WHERE state = 'active'
ORDER BY spent / greatest(granted + transferred, 0.000001) DESC, allocation LIMIT 100;
