-- Apply a coordinator's commit, and mark as sent what the windows have room for.
-- Uses: log values limits threads listing
-- Keys: the run's, its thread's, the listings, the inbox, the queues', its tasks' limits'.
-- Arguments: run, its time of creation, its version, lease token, id of this call, messages consumed, status,
--   summary?, suspended, evict, again, thread state?, hold thread?, retention?, [record, text?],
--   [interrupt, text?], [request, reply], [timer, delay?, text], [history], [value id, value], [log],
--   [task to drop], [task to start, spec, definition], [task to amend, spec].
-- Replies: the dispatches, or nil if the commit is refused.
-- A repeat: changes nothing. It replies with those of its dispatches that are still unclaimed, or with nil
--   if another commit has followed, in which case they are sent again when they are overdue.

local run, created, version, token, call_id = open_run(take()), take(), take(), take(), take()
local consumed, status, summary = tonumber(take()), take(), take()
local suspended, evict, again = take_flag(), take_flag(), take_flag()
local thread_state, hold_thread, retention = take(), take(), take()
local dispatches = {}

-- The time of creation tells the run from a deleted one that had the same id.
if not run or run.created ~= created then return false end

if run.version ~= version then
  local last = split(call('HGET', run.key, 'last_commit') or '')
  if last[1] ~= call_id then return false end
  for i = 2, #last do
    local task = find_task(run, last[i])
    if task.state == 'sent' then
      local sent_at = digits(tonumber(call('ZSCORE', key('sent', task.queue), task.ref)))
      dispatches[#dispatches + 1] = dispatch_reply(run, task, sent_at)
    end
  end
  return dispatches
end

-- If Redis has lost this lease, in a restart or a failover, it may also have lost inbox messages that the
-- planner has read.
if not string.find(call('HGET', run.key, 'leases') or '', token, 1, true) then return false end

local thread = run.thread and key('thread', run.graph, run.thread)
local holder = thread and holder_of(run.graph, run.thread)
if thread and hold_thread == '1' and holder ~= run.id then
  if holder or call('HGET', thread, 'last_turn') ~= run.id then
    if call('HGET', run.key, 'lease') == token then offer_run(run, now) end
    return false
  end
  call('HSET', thread, 'turn', run.id, 'updated', NOW)
  holder = run.id
end

-- Applies one list of arguments to the run's hash of this kind. Gives how many fields were set or deleted.
local function take_fields(kind)
  local hash, count = key(kind, run.id), tonumber(take())
  for _ = 1, count do
    local name, text = take(), take()
    if text then call('HSET', hash, name, text) else call('HDEL', hash, name) end
  end
  return count
end

local function drop(id)
  local task = find_task(run, id)
  if not task then return end
  if task.state ~= 'done' then fence(run, task) end
  call('HDEL', key('tasks', run.id), id)
  call('HDEL', key('specs', run.id), id)
end

-- The record

upgrade(run, token)
local updated = digits(math.max(now, tonumber(run.updated)))
call(
  'HSET', run.key, 'version', tonumber(version) + 1, 'status', status, 'updated', updated,
  'frozen', suspended and 1 or 0
)
if summary then call('HSET', run.key, 'summary', summary) end
if consumed > 0 then call('LTRIM', key('news', run.id), consumed, -1) end
if retention then
  call('ZADD', key('expiry'), digits(now + tonumber(retention)), run.id)
else
  call('ZREM', key('expiry'), run.id)
end
local status_changed = status ~= run.status
if status_changed then
  unlist_run(run, run.status)
  list_run(run, status)
end

take_fields('records')
if take_fields('questions') > 0 or status_changed then
  if not FINISHED[status] and call('EXISTS', key('questions', run.id)) == 1 then
    call('ZADD', key('asking'), 0, run.id)
  else
    call('ZREM', key('asking'), run.id)
  end
end
local replied = take_fields('replies') > 0

for _ = 1, tonumber(take()) do
  local name, delay, text = take(), take(), take()
  if delay then
    call('HSET', key('timers', run.id), name, text)
    schedule(row{'timer', run.id, name}, now + tonumber(delay))
  else
    drop_timer(run, name)
  end
end
for _, text in ipairs(take_list()) do call('RPUSH', key('history', run.id), text) end
take_values(run)
append_log(run, false, take_list())

-- The tasks

for _, id in ipairs(take_list()) do drop(id) end

local starts = tonumber(take())
local order = starts > 0 and call('HINCRBY', run.key, 'started', starts) - starts
for i = 1, starts do
  local id, spec = take(), take()
  drop(id)
  local task = with_definition({
    id = id, ref = run.id .. GAP .. id, order = digits(order + i), token = false, worker = false,
    parked = false, reports = 0, resends = 0,
  }, take())
  call('HSET', key('specs', run.id), id, spec)
  if task.group then add_to_count(key('groups', run.id), task.group, 1) end
  if task.queue then make_waiting(run, task) else make_sent(run, task) end
end

for _ = 1, tonumber(take()) do
  local task, spec = find_task(run, take()), take()
  if task and call('HGET', key('specs', run.id), task.id) ~= spec then
    call('HSET', key('specs', run.id), task.id, spec)
    if task.state == 'running' and task.queue and run.format < FORMAT then
      -- The worker may be of an older release, which would fail the task on reading the new spec.
      fence(run, task, 'evicted')
    elseif task.state == 'running' then
      publish('claims', task.worker, row{task.token, 'amended'})
    end
  end
end

if evict then
  local running = {}
  for i, id in ipairs(call('SMEMBERS', key('running', run.id))) do running[i] = find_task(run, id) end
  table.sort(running, function(a, b) return tonumber(a.order) < tonumber(b.order) end)
  for _, task in ipairs(running) do fence(run, task, 'evicted') end
end
if FINISHED[status] then halt(run) end
upgrade(run, token) -- This commit may have ended the last claim that put the upgrade off.
reopen_limits()

local last_commit = {call_id}
local lanes = suspended and {} or call('SMEMBERS', key('lanes', run.id))
table.sort(lanes)
for _, lane in ipairs(lanes) do
  local room = lane ~= '' and WINDOW - tonumber(call('HGET', key('window', run.id), string.sub(lane, 2)) or 0)
  if not room or room > 0 then
    for _, id in ipairs(call('ZRANGE', key('lane', run.id, lane), 0, (room or 0) - 1)) do
      local task = find_task(run, id)
      unindex(run, task)
      make_sent(run, task)
      if task.queue then
        dispatches[#dispatches + 1] = dispatch_reply(run, task, NOW)
        last_commit[#last_commit + 1] = id
      end
    end
  end
end
call('HSET', run.key, 'last_commit', row(last_commit), 'leases', '')

-- The thread and the inbox

if thread_state and holder == run.id then call('HSET', thread, 'state', thread_state, 'updated', NOW) end
if thread and hold_thread == '0' then leave_thread(run) end

if again or call('HGET', run.key, 'woken') == '1' or call('EXISTS', key('news', run.id)) == 1 then
  offer_run(run, now)
else
  call('HDEL', run.key, 'lease')
  leave_inbox(run)
end

if status_changed or replied then publish('run', run.id, '') end
return dispatches
