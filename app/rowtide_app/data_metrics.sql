-- The metrics behind the data management dashboard. Each statement may be run again.
--
-- Views keep the totals, so a scrape reads a few rows for each storage element however many files, rules and
-- events there are. No label is a store's URL or options, a file's name, or an error.

CREATE MATERIALIZED VIEW IF NOT EXISTS data.event_totals WITH (history_retention = '1 hour', partitions = 1) AS
SELECT coalesce(rse, '') AS rse,
       count(*) FILTER (type = 'transfer-done') AS transfers,
       count(*) FILTER (type = 'transfer-failed') AS transfer_failures,
       sum(CASE WHEN type = 'transfer-done' THEN bytes ELSE 0 END) AS transferred_bytes,
       count(*) FILTER (type IN ('deletion-done', 'deletion-not-found')) AS deletions,
       count(*) FILTER (type = 'deletion-failed') AS deletion_failures,
       count(*) FILTER (type = 'check-failed') AS failed_checks,
       count(*) FILTER (type = 'bad-copy') AS bad_copies,
       count(*) FILTER (type = 'lost') AS lost_files
FROM history(data.events) GROUP BY 1;

CREATE MATERIALIZED VIEW IF NOT EXISTS data.rule_totals WITH (history_retention = '1 hour', partitions = 1) AS
SELECT state, count(*) AS rules FROM data.rules GROUP BY state;

CREATE MATERIALIZED VIEW IF NOT EXISTS data.queue_totals WITH (history_retention = '1 hour', partitions = 1) AS
SELECT rse, state, count(*) AS transfers, sum(bytes) AS bytes
FROM data.transfers WHERE state IN ('QUEUED', 'RUNNING') GROUP BY rse, state;

CREATE METRIC IF NOT EXISTS data_stored WITH (help = 'Of all storage elements, with copies on their way.') AS
SELECT coalesce(sum(files), 0) AS copies, coalesce(sum(bytes), 0) AS bytes FROM data.rses;

CREATE METRIC IF NOT EXISTS data_rules WITH (help = 'Replication rules in that state.') AS
SELECT state, coalesce(sum(rules), 0) AS rules
FROM (VALUES ('OK'), ('REPLICATING'), ('STUCK'), ('SUSPENDED'), ('REMOVING')) AS states (state)
LEFT JOIN data.rule_totals USING (state)
GROUP BY state;

CREATE METRIC IF NOT EXISTS data_queue WITH (help = 'Transfers that have yet to end.') AS
SELECT state, coalesce(sum(transfers), 0) AS transfers, coalesce(sum(bytes), 0) AS bytes
FROM (VALUES ('QUEUED'), ('RUNNING')) AS states (state)
LEFT JOIN data.queue_totals USING (state)
GROUP BY state;

CREATE METRIC IF NOT EXISTS data_damage WITH (type = 'counter', help = 'Found so far.') AS
SELECT coalesce(sum(bad_copies), 0) AS bad_copies, coalesce(sum(lost_files), 0) AS lost_files,
       coalesce(sum(failed_checks), 0) AS failed_checks
FROM data.event_totals;

-- Of the largest, so that the series are bounded.

CREATE METRIC IF NOT EXISTS data_rse WITH (help = 'Of the 150 storage elements that hold most.') AS
SELECT rse, max(files) AS copies, max(rses.bytes) AS bytes, max(capacity) AS capacity_bytes,
       coalesce(sum(transfers), 0) AS unfinished_transfers
FROM data.rses LEFT JOIN data.queue_totals USING (rse)
GROUP BY rse ORDER BY max(rses.bytes) DESC, rse LIMIT 150;

CREATE METRIC IF NOT EXISTS data_work WITH (type = 'counter', help = 'At the 150 storage elements that hold most.') AS
SELECT rse, coalesce(sum(transfers), 0) AS transfers, coalesce(sum(transfer_failures), 0) AS transfer_failures,
       coalesce(sum(transferred_bytes), 0) AS transferred_bytes,
       coalesce(sum(deletions), 0) AS deletions, coalesce(sum(deletion_failures), 0) AS deletion_failures
FROM data.rses LEFT JOIN data.event_totals USING (rse)
GROUP BY rse ORDER BY max(bytes) DESC, rse LIMIT 150;

CREATE METRIC IF NOT EXISTS data_quota WITH (help = 'Of the 100 quotas at one storage element that are most used.') AS
SELECT quotas.account, quotas.rses AS rse, quotas.bytes AS limit_bytes,
       coalesce(usage.bytes + usage.uploaded_bytes, 0) AS used_bytes
FROM data.quotas LEFT JOIN data.usage ON usage.account = quotas.account AND usage.rse = quotas.rses
WHERE NOT is_total AND quotas.bytes IS NOT NULL
ORDER BY used_bytes / greatest(limit_bytes, 1) DESC, 1, 2 LIMIT 100;
