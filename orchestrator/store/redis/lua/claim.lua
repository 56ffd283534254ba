-- Start an attempt of a sent task.
-- Uses: log quotas
-- Keys: the run's, the queue's, the task's quotas', the inbox.
-- Arguments: run, task, token, worker, announce.
-- Replies: the spec and the log's length, or nil if the task cannot be claimed.
-- A repeat: changes nothing, and succeeds for as long as the claim is current.

local run, id, token, worker, announce = open_run(take()), take(), take(), take(), take_flag()
local task = run and find_task(run, id)
if not task then return false end

local function claimed() return {call('HGET', key('specs', run.id), id), call('XLEN', key('log', run.id))} end

if task.state == 'running' and task.token == token then return claimed() end
if task.state ~= 'sent' then return false end

refuse_if_full(run)
unfile(run, task)
withdraw_from_quotas(task)

local needed, used_up = announce and task.quotas or {}, nil
for _, quota in ipairs(needed) do
  if not used_up and not has_room(quota, 0) then used_up = quota.name end
end

if run.frozen then
  make_waiting(run, task)
elseif used_up then
  park(run, task, used_up)
else
  task.state, task.token, task.worker = 'running', token, worker
  save_task(run, task)
  call('SADD', key('running', run.id), id)
  call('ZADD', key('due'), digits(now + LEASE), lease_entry(task))
  for _, quota in ipairs(needed) do use_quota(quota, task) end
  if announce and task.started then append_log(run, worker, {task.started}) end
end

if task.queue and not run.frozen and call('SISMEMBER', key('lanes', run.id), queue_lane(task.queue)) == 1 then
  if tonumber(call('HGET', key('window', run.id), task.queue) or 0) <= WINDOW / 2 then wake(run) end
end
reopen_quotas()
return task.state == 'running' and claimed()
