-- A task's row, and the indexes that follow from its state.
-- Uses: inbox pages fair_line
--
-- `order` numbers a run's tasks as they are started, and so tells a task from one that it replaced.
-- `definition` is the row of queue?, node, step, started?, group?, urgent and then, for each limit, its name,
-- concurrency?, rate? and period.

-- How often the wait before a task is sent again can double.
local MAX_DOUBLINGS = 5

local function with_definition(task, definition)
  local f = split(definition)
  if #f < 6 then refuse('damaged') elseif (#f - 6) % 4 ~= 0 then refuse('newer') end
  task.definition, task.limits = definition, {}
  task.queue, task.node, task.step, task.started, task.group = f[1], f[2], f[3], f[4], f[5]
  task.urgent = f[6] == '1'
  for i = 7, #f, 4 do
    task.limits[#task.limits + 1] = {
      name = f[i], concurrency = tonumber(f[i + 1] or ''), rate = tonumber(f[i + 2] or ''),
      per = tonumber(f[i + 3]),
    }
  end
  return task
end

local TASK_ROW = '^' .. string.rep('([^\255]*)\255', 7) .. '(.*)$'

local function find_task(run, id)
  local stored = call('HGET', key('tasks', run.id), id)
  if not stored then return nil end
  local state, order, token, worker, parked, reports, resends, definition = string.match(stored, TASK_ROW)
  if not state then refuse('damaged') end
  return with_definition({
    id = id, ref = run.id .. GAP .. id, state = state, order = order, token = token ~= NONE and token,
    worker = worker ~= NONE and worker, parked = parked ~= NONE and parked,
    reports = tonumber(reports), resends = tonumber(resends),
  }, definition)
end

local function save_task(run, t)
  local stored = row{t.state, t.order, t.token, t.worker, t.parked, t.reports, t.resends, t.definition}
  call('HSET', key('tasks', run.id), t.id, stored)
end

local function add_to_count(hash, field, step)
  local count = call('HINCRBY', hash, field, step)
  if count == 0 then call('HDEL', hash, field) end
  return count
end

-- Tasks wait in a lane for each queue. Those in the lane '' go out whatever the windows hold.
local function queue_lane(queue) return '=' .. queue end
local function lane_of(task) return task.queue and not task.urgent and queue_lane(task.queue) or '' end

local function lease_entry(task) return 'task' .. GAP .. task.ref end

-- The limits that may have room, or new waiters, because of this script. See `reopen_limits`.
local touched_limits = {}

local function withdraw_from_limits(task)
  for _, limit in ipairs(task.limits) do
    call('ZREM', key('quota-offers', limit.name), task.ref)
    touched_limits[limit.name] = true
  end
end

-- The runs that have tasks parked at a limit. Each lane is a sorted set. Format 1 knows only the plain one.
local function limit_line(name)
  local function lane(tenant, priority)
    return is_plain(tenant, priority) and key('quota-line', name) or key('quota-lane', name, tenant, priority)
  end
  local line = open_line(key('quota-rotation', name), key('quota-tenants', name), lane)
  line.on_cleared = function() call('ZREM', key('quota-due'), name) end
  return line
end

local function leave_limit_line(name, run_id, priority)
  local line, tenant = limit_line(name), prefix_of(run_id)
  call('ZREM', line.lane(tenant, priority), run_id)
  leave_line(line, tenant, priority)
end

-- Takes a task out of the indexes of its state. The caller gives the task a new state.
local function unindex(run, task)
  if task.parked then
    local parked = key('parked', run.id, task.parked)
    call('ZREM', parked, task.id)
    if call('EXISTS', parked) == 0 then
      local priority = run.priority or redis.pcall('HGET', run.key, 'priority') -- The run may be damaged.
      leave_limit_line(task.parked, run.id, type(priority) == 'string' and priority or '0')
    end
    task.parked = false
  elseif task.state == 'waiting' then
    local lane = key('lane', run.id, lane_of(task))
    call('ZREM', lane, task.id)
    if call('EXISTS', lane) == 0 then call('SREM', key('lanes', run.id), lane_of(task)) end
  elseif task.state == 'running' then
    call('ZREM', key('due'), lease_entry(task))
    call('SREM', key('running', run.id), task.id)
    for _, limit in ipairs(task.limits) do call('SREM', key('quota-holders', limit.name), task.ref) end
  elseif task.queue then
    local sent = key('sent', task.queue)
    call('ZREM', sent, task.ref)
    call('ZREM', key('overdue', task.queue), task.ref)
    if call('EXISTS', sent) == 0 then call('SREM', key('queues'), task.queue) end
    add_to_count(key('window', run.id), task.queue, -1)
  else
    call('ZREM', key('due'), lease_entry(task))
  end
end

local function make_waiting(run, task)
  task.state, task.resends = 'waiting', 0
  call('ZADD', key('lane', run.id, lane_of(task)), task.order, task.id)
  call('SADD', key('lanes', run.id), lane_of(task))
  save_task(run, task)
end

local function index_as_sent(run, task, sent_at, overdue)
  call('ZADD', key('sent', task.queue), sent_at, task.ref)
  call('ZADD', key('overdue', task.queue), overdue, task.ref)
  call('SADD', key('queues'), task.queue)
  add_to_count(key('window', run.id), task.queue, 1)
end

local function index_as_running(run, task, deadline)
  call('SADD', key('running', run.id), task.id)
  call('ZADD', key('due'), deadline, lease_entry(task))
end

local function make_sent(run, task)
  task.state = 'sent'
  if task.queue then
    index_as_sent(run, task, NOW, digits(now + LEASE * 2 ^ math.min(task.resends, MAX_DOUBLINGS)))
  else
    call('ZADD', key('due'), digits(now + LEASE), lease_entry(task))
  end
  save_task(run, task)
end

-- The caller saves or deletes the task. True if no task of its group is left unreported.
local function make_done(run, task)
  unindex(run, task)
  withdraw_from_limits(task)
  task.state = 'done'
  return not task.group or add_to_count(key('groups', run.id), task.group, -1) == 0
end

-- Ends a task that has not reported, with an inbox message of this kind if one is given.
local function fence(run, task, kind)
  if task.state == 'running' then publish('claims', task.worker, row{task.token, 'fenced'}) end
  make_done(run, task)
  if kind then add_message(run, kind, '', task) end
  task.token = false
  save_task(run, task)
end

local function begin_halt(cursors) cursors.tasks_cursor, cursors.timers_cursor = '0', '0' end

-- Fences off a page of a run's unreported tasks, and after those drops its timers. True if more are left.
local function halt(run, cursors)
  local tasks = key('tasks', run.id)
  cursors.tasks_cursor = cursors.tasks_cursor and scan(tasks, cursors.tasks_cursor, function(id)
    local task = find_task(run, id)
    if task.state == 'done' then return end
    fence(run, task)
    add_to_page('') -- Fencing costs as much again as reading.
  end)
  if cursors.tasks_cursor then return true end
  if not cursors.timers_cursor then return false end
  cursors.timers_cursor = scan(key('timers', run.id), cursors.timers_cursor, function(name)
    call('ZREM', key('due'), row{'timer', run.id, name})
  end)
  if cursors.timers_cursor then return true end
  call('UNLINK', key('timers', run.id))
  return false
end

local function dispatch_reply(run, task, sent_at)
  local urgent = task.urgent and 1 or 0
  return {run.id, task.id, run.graph, task.node, task.step, task.queue, sent_at, urgent, run.priority}
end
