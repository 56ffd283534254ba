-- Named limits on how many tasks run at once, and on how often they start.
-- Uses: tasks
--
-- A claim that finds no room parks its task. When there is room, parked tasks are offered it, one from each
-- run in rotation. An offered place is kept for that task for one lease.

local function has_room(limit, offers)
  if limit.concurrency and call('SCARD', key('quota-holders', limit.name)) + offers >= limit.concurrency then
    return false
  end
  if not limit.rate then return true end
  return call('ZCOUNT', key('quota-uses', limit.name), '(' .. NOW, '+inf') + offers < limit.rate
end

local function open_offers(name) return call('ZCOUNT', key('quota-offers', name), '(' .. NOW, '+inf') end

local function use_limit(limit, task)
  call('SADD', key('quota-holders', limit.name), task.ref)
  if limit.rate then
    local uses = key('quota-uses', limit.name)
    call('ZREMRANGEBYSCORE', uses, '-inf', NOW)
    call('ZADD', uses, digits(now + limit.per), row{task.ref, task.token})
    local last = tonumber(call('ZRANGE', uses, -1, -1, 'WITHSCORES')[2])
    call('PEXPIRE', uses, digits((last - now) / 1000 + 1))
  end
end

local function back_of(line) return (tonumber(call('ZRANGE', line, -1, -1, 'WITHSCORES')[2]) or 0) + 1 end

local function park(run, task, name)
  local line = key('quota-line', name)
  task.state, task.parked = 'waiting', name
  call('ZADD', key('parked', run.id, name), task.order, task.id)
  call('ZADD', line, 'NX', back_of(line), run.id)
  save_task(run, task)
end

local function first_parked(run_id, name)
  local run = open_run(run_id)
  local task = find_task(run, call('ZRANGE', key('parked', run_id, name), 0, 0)[1])
  for _, limit in ipairs(task.limits) do
    if limit.name == name then return {run = run, task = task, limit = limit} end
  end
  refuse('damaged')
end

-- Offers a limit's free places to parked tasks. A run that cannot be read keeps its place in the line.
local function reopen(name)
  local line, offers, entry = key('quota-line', name), key('quota-offers', name), row{'quota', name}
  local place, moved = 0, 0
  while true do
    local run_id = call('ZRANGE', line, place, place)[1]
    if not run_id then break end
    if moved == PAGE then return schedule(entry, now) end
    local readable, first = pcall(first_parked, run_id, name)
    if not readable then
      if call('EXISTS', key('run', run_id)) == 0 then call('ZREM', line, run_id) else place = place + 1 end
    elseif has_room(first.limit, open_offers(name)) then
      moved = moved + 1
      call('ZADD', line, back_of(line), run_id)
      unindex(first.run, first.task)
      make_waiting(first.run, first.task)
      if not first.run.suspended then
        call('ZADD', offers, digits(now + LEASE), first.task.ref)
        wake(first.run)
      end
    else
      return schedule(entry, earlier(next_time(key('quota-uses', name)), next_time(offers)) or now + LEASE)
    end
  end
  if place > 0 then schedule(entry, now + LEASE) else call('ZREM', key('due'), entry) end
end

-- The name of a limit that has no place for this task, if any. Parked tasks come first, so a task that was
-- offered nothing gets only a place that none of them wants. One that was offered a place may pass them at
-- its other limits too, or two tasks could each wait for ever for the place that is kept for the other.
local function used_up_limit(task)
  local offered = false
  for _, limit in ipairs(task.limits) do
    offered = offered or call('ZSCORE', key('quota-offers', limit.name), task.ref)
  end
  for _, limit in ipairs(task.limits) do
    if not offered then reopen(limit.name) end
    if not has_room(limit, offered and 0 or open_offers(limit.name)) then return limit.name end
  end
end

-- Every script that ends, parks or claims a task calls this afterwards.
local function reopen_limits()
  for name in pairs(touched_limits) do reopen(name) end
end
