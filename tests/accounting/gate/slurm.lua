-- Stands in for slurmctld. Its argument is a file that sets `hook`, `partitions` and `calls`.
-- As in Slurm, numbers are floats, the log functions take a format, and unset fields have their markers.

slurm = {
  SUCCESS = 0, ERROR = -1, NO_VAL16 = 65534.0, NO_VAL = 4294967294.0, INFINITE = 4294967295.0,
  log_user = function(...) print("user " .. string.format(...):gsub("\n", " ")) end,
  log_error = function(...) print("log " .. string.format(...):gsub("\n", " ")) end,
}
local unset = { min_mem_per_cpu = 2.0 ^ 63 }
for name in ("time_limit min_nodes max_nodes num_tasks min_cpus"):gmatch("%S+") do unset[name] = slurm.NO_VAL end
for name in ("cpus_per_task ntasks_per_node sockets_per_node pn_min_cpus"):gmatch("%S+") do
  unset[name] = slurm.NO_VAL16
end

dofile(arg[1])
assert(dofile(hook) == slurm.SUCCESS)
for _, job in ipairs(calls) do
  setmetatable(job, { __index = unset })
  local status
  if job.modify_uid then
    status = slurm_job_modify(job, {}, partitions, job.modify_uid)
  else
    status = slurm_job_submit(job, partitions, 1000.0)
  end
  print(status == slurm.SUCCESS and "admitted " .. (job.admin_comment or "") or "refused ")
end
