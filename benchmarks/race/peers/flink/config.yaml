# Race.java adds the parallelism, the folders, and the interval of checkpoints, mini-batches and watermarks.
execution.checkpointing.mode: EXACTLY_ONCE
restart-strategy.type: none
state.backend.type: hashmap
pipeline.object-reuse: true
table.local-time-zone: UTC

table.exec.mini-batch.enabled: true
table.exec.mini-batch.size: 1000000
# Otherwise deduplication by event time emits every change within a mini-batch.
table.exec.deduplicate.mini-batch.compact-changes-enabled: true
table.optimizer.agg-phase-strategy: TWO_PHASE
# Every sink's key is the query's own, so its changes come in order.
table.exec.sink.upsert-materialize: NONE

jobmanager.bind-host: 127.0.0.1
jobmanager.rpc.address: 127.0.0.1
taskmanager.bind-host: 127.0.0.1
taskmanager.host: 127.0.0.1
rest.address: 127.0.0.1
rest.bind-address: 127.0.0.1
rest.bind-port: "0"
