-- Admits Slurm's jobs against Rowtide's allocations. docs/tasks/admit-jobs.md says how to install it.
-- It needs Lua 5.1 or later, and curl 7.55 or later.

local URL = "https://rowtide.example.org:8470"
local TOKEN_FILE = "/etc/slurm/rowtide-token"
-- The name under which this cluster's log is ingested.
local MACHINE = "cluster"
-- nil trusts this machine's authorities.
local CA_FILE = nil
-- "admit" or "refuse". A job that is admitted is still charged when it ends.
local WHEN_UNREACHABLE = "admit"
-- slurmctld holds its locks while it waits.
local TIMEOUT_SECONDS = 2
-- For this long after a failure, Rowtide is taken to be unreachable without being asked.
local REST_SECONDS = 30
-- The processors of a node, in each partition that gives out whole nodes. For example: { standard = 128 }
local WHOLE_NODES = {}

local LONGEST_NAME = 200
local MEBIBYTE = 2 ^ 20
local MOST_MEBIBYTES = 2 ^ 40

local resting_until = 0

-- Slurm marks a number that was not given with the greatest that its field can hold.
local function given(value, unset)
  if value and value > 0 and value < unset then return value end
end

local function is_text(value)
  return value ~= nil and value ~= ""
end

-- Such as gpu:2, gres:gpu:a100:2, or cpu=4,gres/gpu=2
local function gpus_in(tres)
  local total = 0
  for item in (tres or ""):gmatch("[^,]+") do
    local rest = item:gsub("^gres[:/]", ""):match("^gpu(.*)")
    if rest == "" or (rest and rest:match("^[:=]")) then
      total = total + (tonumber(rest:match("[:=](%d+)$") or "") or 1)
    end
  end
  return total
end

-- Such as 0-99:2,200%10
local function array_size(indices)
  local total = 0
  for range in (indices or ""):gsub("%%.*", ""):gmatch("[^,]+") do
    local first, last, step = range:match("(%d+)%-(%d+):?(%d*)")
    local span = first and math.max(tonumber(last) - tonumber(first), 0) or 0
    total = total + math.floor(span / math.max(tonumber(step or "") or 1, 1)) + 1
  end
  return math.max(total, 1)
end

local function partition_of(job, partitions)
  local name = (job.partition or ""):match("[^,]+")
  if name then return name, partitions[name] or {} end
  for default, partition in pairs(partitions) do
    if partition.flag_default == 1 then return default, partition end
  end
  return nil, {}
end

local function request_of(job, partitions)
  local queue, partition = partition_of(job, partitions)
  local minutes = given(job.time_limit, slurm.NO_VAL)
  if job.time_limit == slurm.NO_VAL then minutes = given(partition.default_time, slurm.NO_VAL) end
  minutes = minutes or given(partition.max_time, slurm.NO_VAL)

  local nodes = given(job.max_nodes, slurm.NO_VAL) or given(job.min_nodes, slurm.NO_VAL)
  local per_node = given(job.ntasks_per_node, slurm.NO_VAL16)
  local tasks = given(job.num_tasks, slurm.NO_VAL) or (nodes or 1) * (per_node or 1)
  local processors = tasks * (given(job.cpus_per_task, slurm.NO_VAL16) or 1)
  processors = math.max(processors, given(job.min_cpus, slurm.NO_VAL) or 1)
  nodes = nodes or math.ceil(tasks / (per_node or tasks))
  local whole = WHOLE_NODES[queue or ""]
  if whole then
    nodes = math.max(nodes, math.ceil(processors / whole))
    processors = nodes * whole
  end

  local sockets = nodes * (given(job.sockets_per_node, slurm.NO_VAL16) or 1)
  local gpus = math.max(
    gpus_in(job.tres_per_job),
    gpus_in(job.tres_per_node) * nodes,
    gpus_in(job.tres_per_socket) * sockets,
    gpus_in(job.tres_per_task) * tasks
  )
  local mebibytes = math.max(
    (given(job.min_mem_per_node, MOST_MEBIBYTES) or 0) * nodes,
    (given(job.min_mem_per_cpu, MOST_MEBIBYTES) or 0) * processors
  )
  return {
    machine = MACHINE,
    user_name = job.user_name,
    -- Slurm's database, and so its log, has these in lower case.
    project = (job.account or job.default_account or ""):lower(),
    qos = (job.qos or job.default_qos or ""):lower(),
    queue = queue,
    processors = processors,
    gpus = gpus,
    memory_bytes = mebibytes * MEBIBYTE,
    wall_seconds = minutes and minutes * 60,
    jobs = array_size(job.array_inx),
  }
end

local function as_json(request)
  local fields = {}
  for name, value in pairs(request) do
    if type(value) == "number" then
      fields[#fields + 1] = string.format('"%s":%.0f', name, value)
    elseif is_text(value) then
      local escaped = value:gsub('[%c"\\]', function(c) return string.format("\\u%04x", c:byte()) end)
      fields[#fields + 1] = string.format('"%s":"%s"', name, escaped)
    end
  end
  return "{" .. table.concat(fields, ",") .. "}"
end

local function text_in(json, name)
  local plain = json:gsub("\\(.)", { ['"'] = "'", ["\\"] = "\\" })
  return plain:match('"' .. name .. '": ?"([^"]*)"')
end

local function quoted(text)
  return "'" .. text:gsub("'", "'\\''") .. "'"
end

-- The token goes from its file through a pipe, so it is in no program's arguments.
local function post(route, request)
  local command = table.concat({
    "{ printf 'Authorization: Bearer '; cat", quoted(TOKEN_FILE), "; } |",
    "curl --disable --silent --show-error --header @- --header 'Content-Type: application/json'",
    "--max-time", quoted(tostring(TIMEOUT_SECONDS)), "--write-out '\\nstatus=%{http_code}'",
    CA_FILE and "--cacert " .. quoted(CA_FILE) or "",
    "--data-raw", quoted(as_json(request)), "--url", quoted(URL .. "/v1/accounting/" .. route), "2>&1",
  }, " ")
  local pipe = io.popen(command)
  if not pipe then return 0, "curl cannot be started" end
  local output = pipe:read("*a") or ""
  pipe:close()
  local body, status = output:match("^(.*)\nstatus=(%d+)$")
  return tonumber(status or "0"), body or output
end

local function new_id()
  local source = assert(io.open("/dev/urandom", "rb"))
  local bytes = source:read(16)
  source:close()
  return (bytes:gsub(".", function(c) return string.format("%02x", c:byte()) end))
end

local function refuse(reason)
  slurm.log_user("Refused by Rowtide: %s", reason)
  return slurm.ERROR
end

local function admit(job, hold_id)
  local others = (job.admin_comment or ""):gsub("%s*rowtide%-hold=%S*", "")
  job.admin_comment = "rowtide-hold=" .. hold_id .. (is_text(others) and " " .. others or "")
  return slurm.SUCCESS
end

function slurm_job_submit(job, partitions, submit_uid)
  local request = request_of(job, partitions)
  if not request.wall_seconds then return refuse("the job needs a time limit, as in --time=2:00:00") end
  for name, value in pairs(request) do
    -- A command that is too long to start would count as an outage.
    if type(value) == "string" and #value > LONGEST_NAME then return refuse("the " .. name .. " is too long") end
  end
  -- The job carries this even with no answer, since the hold may yet be placed.
  request.hold_id = new_id()

  if os.time() >= resting_until then
    local status, body = post("holds?wait=" .. TIMEOUT_SECONDS, request)
    local outcome = status == 200 and text_in(body, "outcome")
    if outcome == "granted" then return admit(job, request.hold_id) end
    if outcome == "refused" then return refuse(text_in(body, "reason") or "no reason was given") end
    if status >= 400 and status < 500 then return refuse(text_in(body, "message") or "status " .. status) end
    resting_until = os.time() + REST_SECONDS
    slurm.log_error("Rowtide did not decide (status %d): %s", status, body:sub(1, 300))
  end
  if WHEN_UNREACHABLE == "admit" then return admit(job, request.hold_id) end
  return refuse("it cannot be reached, so try again later")
end

local FIXED_TEXT = {
  "account", "partition", "qos", "tres_per_job", "tres_per_node", "tres_per_socket", "tres_per_task",
}
local FIXED_NUMBERS = {
  min_cpus = slurm.NO_VAL, min_nodes = slurm.NO_VAL, max_nodes = slurm.NO_VAL, num_tasks = slurm.NO_VAL,
  cpus_per_task = slurm.NO_VAL16, ntasks_per_node = slurm.NO_VAL16, pn_min_cpus = slurm.NO_VAL16,
  min_mem_per_node = MOST_MEBIBYTES, min_mem_per_cpu = MOST_MEBIBYTES,
}

-- Otherwise a small job could be admitted, and then made large. Slurm itself lets no user raise a time limit.
function slurm_job_modify(change, job, partitions, modify_uid)
  local fixed
  for _, name in ipairs(FIXED_TEXT) do
    if change[name] ~= nil then fixed = name end
  end
  for name, unset in pairs(FIXED_NUMBERS) do
    if given(change[name], unset) then fixed = name end
  end
  if fixed and modify_uid ~= 0 then return refuse("to change " .. fixed .. ", submit the job again") end
  return slurm.SUCCESS
end

return slurm.SUCCESS
