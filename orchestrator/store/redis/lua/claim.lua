-- Start an attempt of a sent task.
-- Uses: log limits inline
-- Keys: the run's, the queue's, the task's limits', the inbox.
-- Arguments: run, task, token, worker, whether to log the start and use limits.
-- Replies: the spec and the log's length, or nil if the task cannot be claimed.
-- A repeat: changes nothing, and succeeds for as long as the claim is current.

local run, id, token, worker, log_start = open_committed_run(take()), take(), take(), take(), take_flag()
if not run then return false end

if run.claim == '' and is_inline(run, id) then
  local f = split(run.task)
  if #f == 8 then -- Otherwise the general way says what is wrong with it.
    claim_inline(run, token, worker)
    local started = log_start and f[6]
    return {run.spec, started and append_log(run, worker, {started}) or call('XLEN', key('log', run.id))}
  end
end

if is_inline(run, id) then move_to_indexes(run) end
local task = find_task(run, id)
if not task then return false end

local function claimed() return {call('HGET', key('specs', run.id), id), call('XLEN', key('log', run.id))} end

if task.state == 'running' and task.token == token then return claimed() end
if task.state ~= 'sent' then return false end

refuse_if_full()
local used_up = log_start and used_up_limit(task)
unindex(run, task)
withdraw_from_limits(task)

if run.suspended then
  make_waiting(run, task)
elseif used_up then
  park(run, task, used_up)
else
  task.state, task.token, task.worker = 'running', token, worker
  save_task(run, task)
  index_as_running(run, task, digits(now + LEASE))
  for _, limit in ipairs(log_start and task.limits or {}) do use_limit(limit, task) end
  if log_start and task.started then append_log(run, worker, {task.started}) end
end

-- A window that is half empty is worth a commit, if more of the queue's tasks are waiting.
local lane = task.queue and not run.suspended and queue_lane(task.queue)
if lane and call('SISMEMBER', key('lanes', run.id), lane) == 1 then
  if tonumber(call('HGET', key('window', run.id), task.queue) or 0) <= WINDOW / 2 then wake(run) end
end
reopen_limits()
return task.state == 'running' and claimed()
