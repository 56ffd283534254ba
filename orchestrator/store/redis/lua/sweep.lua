-- Do a batch of what has fallen due. Commits, timers, lost tasks and expiry work when Redis is full.
-- Uses: forget commits tables
-- Keys: any.
-- Arguments: none.
-- Replies: whether more is due, the time until the next sweep or nil, the stale queues, how many task leases
--   ran out, and whether a schedule is due.
-- A repeat: does only what has fallen due since.

local lost, more = 0, false

-- Calls `handle` for a batch of entries whose time has come. An entry that `handle` refuses as newer is
-- left for a process that can read it.
local function drain(sorted_set, batch, handle)
  local left, handled = 0, 0
  while handled < batch do
    local entry = call('ZRANGEBYSCORE', sorted_set, '-inf', NOW, 'LIMIT', left, 1)[1]
    if not entry then return end
    local ok, caught = pcall(handle, entry)
    if not ok and refused_as_newer(caught) then
      left = left + 1
    else
      handled = handled + 1
      -- A damaged run must not stop the sweep, now or later.
      if not ok then call('ZREM', sorted_set, entry) end
    end
  end
  more = true
end

drain(key('committing'), 1, function(id)
  local run = open_run(id)
  if run and run.committing then apply_next_page(run) else call('ZREM', key('committing'), id) end
end)

drain(key('expiry'), RUNS_PER_PAGE, halt_and_forget)

-- This comes first, so that a task whose deadline has passed is found below, in the indexes.
drain(key('inline'), RUNS_PER_PAGE, function(id)
  local run = open_run(id)
  local task = run and inline_task(run)
  call('ZREM', key('inline'), id)
  if not task or task.state == 'done' then return end
  if tonumber(task.deadline) > now then
    call('ZADD', key('inline'), task.deadline, id)
  else
    move_to_indexes(run)
  end
end)

-- How many fields each kind of entry in `due` has.
local DUE_FIELDS = {quota = 2, timer = 3, task = 3}

drain(key('due'), RUNS_PER_PAGE, function(entry)
  local f = split(entry)
  local kind, name = f[1], f[3]
  if #f > (DUE_FIELDS[kind] or 0) then refuse('newer') end
  if kind == 'quota' then
    call('ZREM', key('due'), entry)
    touched_limits[f[2]] = true
    return
  end
  local run = open_run(f[2])
  local task = run and kind == 'task' and find_task(run, name)
  call('ZREM', key('due'), entry)
  if not run then return end
  if kind == 'timer' then
    add_message(run, 'text', call('HGET', key('timers', run.id), name) or refuse('damaged'))
    drop_timer(run, name)
  else
    fence(run, task, 'lost')
    lost = lost + 1
  end
end)

drain(key('quota-due'), RUNS_PER_PAGE, function(name)
  call('ZREM', key('quota-due'), name)
  if limit_line(name).stored then call('ZADD', key('quota-due'), digits(now + LEASE), name) end
  touched_limits[name] = true
end)
reopen_limits()

drain(key('entry-expiry'), RUNS_PER_PAGE, function(entry) delete_entry(unpack(split(entry))) end)

drain(key('alive'), PAGE, function(id)
  call('ZREM', key('alive'), id)
  call('HDEL', key('members'), id)
end)

-- Most entries of `inline` come due for nothing, so they get at most ten sweeps in a lease.
local inline_due = next_time(key('inline'))
local due = earlier(next_time(key('due')), inline_due and math.max(inline_due, now + LEASE / 10))
for _, graph in ipairs(call('SMEMBERS', key('inboxes'))) do
  if not unlist_empty_inbox(graph) then
    signal_if_ready(graph)
    due = earlier(due, next_time(key('inbox', graph)))
  end
end

local tick = tonumber(call('ZRANGE', key('ticks'), 0, 0, 'WITHSCORES')[2] or '')
due = earlier(due, tick and math.max(tick, now))

local stale = {}
for _, queue in ipairs(call('SMEMBERS', key('queues'))) do
  if call('ZRANGEBYSCORE', key('overdue', queue), '-inf', NOW, 'LIMIT', 0, 1)[1] then
    stale[#stale + 1] = queue
  end
end
return {more and 1 or 0, due and digits(due - now) or false, stale, lost, tick and tick <= now and 1 or 0}
