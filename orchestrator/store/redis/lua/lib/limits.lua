-- Named limits on how many tasks run at once, and on how often they start.
-- Uses: tasks
--
-- A claim that finds no room parks its task. When there is room, parked tasks are offered it in the order
-- of a fair line, whose lanes have runs in rotation. An offered place is kept for that task for one lease.

local function has_room(limit, offers)
  if limit.concurrency and call('SCARD', key('quota-holders', limit.name)) + offers >= limit.concurrency then
    return false
  end
  if not limit.rate then return true end
  return call('ZCOUNT', key('quota-uses', limit.name), '(' .. NOW, '+inf') + offers < limit.rate
end

local function open_offers(name) return call('ZCOUNT', key('quota-offers', name), '(' .. NOW, '+inf') end

-- Adds to a sorted set whose members count until their scores, and which expires with the last of them.
local function add_until(sorted_set, time, member)
  call('ZREMRANGEBYSCORE', sorted_set, '-inf', NOW)
  call('ZADD', sorted_set, digits(time), member)
  local last = tonumber(call('ZRANGE', sorted_set, -1, -1, 'WITHSCORES')[2])
  call('PEXPIRE', sorted_set, digits((last - now) / 1000 + 1))
  return last
end

local function use_limit(limit, task)
  call('SADD', key('quota-holders', limit.name), task.ref)
  if limit.rate then
    local uses = key('quota-uses', limit.name)
    local last = add_until(uses, now + limit.per, row{NOW, task.token}) -- Names no run, and so no tenant.
    local tenant = string.match(limit.name, '^\31([^\31]+~)\31') -- See limit_names.py.
    if tenant then add_until(key('quota-rates', tenant), last, uses) end
  end
end

local function back_of(lane) return (tonumber(call('ZRANGE', lane, -1, -1, 'WITHSCORES')[2]) or 0) + 1 end

-- A process of format 1 sees only the plain lane, and drops the limit's entry in `due` if that is empty. So
-- `quota-due` has a sweep look at the other lanes once in a lease.
local function enter_limit_line(name, run_id, priority, place)
  local line, tenant = limit_line(name), prefix_of(run_id)
  local lane = line.lane(tenant, priority)
  call('ZADD', lane, 'NX', place or back_of(lane), run_id)
  join_line(line, tenant, priority)
  if line.stored then call('ZADD', key('quota-due'), 'NX', digits(now + LEASE), name) end
end

local function park(run, task, name)
  task.state, task.parked = 'waiting', name
  call('ZADD', key('parked', run.id, name), task.order, task.id)
  enter_limit_line(name, run.id, run.priority)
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

local function first_run(lane) return call('ZRANGE', lane, 0, 0)[1] end

-- Gives the time at which to try again, if tasks are left. Runs that cannot be read are moved to `set_aside`.
local function offer_places(name, set_aside)
  local offers, moved = key('quota-offers', name), 0
  while true do
    local line = limit_line(name)
    local run_id, turn = first_in_line(line, first_run)
    if not run_id then return end
    if moved == PAGE then return now end
    local lane = line.lane(turn.tenant, turn.priority)
    local readable, first = pcall(first_parked, run_id, name)
    if not readable then
      if call('EXISTS', key('run', run_id)) == 1 then
        set_aside[#set_aside + 1] = {run_id, turn.priority, call('ZSCORE', lane, run_id)}
      end
      call('ZREM', lane, run_id)
    elseif has_room(first.limit, open_offers(name)) then
      moved = moved + 1
      call('ZADD', lane, back_of(lane), run_id)
      end_turn(line, turn)
      unindex(first.run, first.task)
      make_waiting(first.run, first.task)
      if not first.run.suspended then
        call('ZADD', offers, digits(now + LEASE), first.task.ref)
        wake(first.run)
      end
    else
      return earlier(next_time(key('quota-uses', name)), next_time(offers)) or now + LEASE
    end
  end
end

-- Offers a limit's free places to parked tasks. A run that cannot be read keeps its place in its lane.
local function reopen(name)
  local entry, set_aside = row{'quota', name}, {}
  local again = offer_places(name, set_aside) or (#set_aside > 0 and now + LEASE)
  for _, run in ipairs(set_aside) do enter_limit_line(name, unpack(run)) end
  if again then schedule(entry, again) else call('ZREM', key('due'), entry) end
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
