-- Inbox messages, the inbox, and what falls due.
--
-- A graph's inbox scores each woken or leased run by the time from which it can be leased. The graph's
-- wake-up list (the key `bell`) only ends a coordinator's BLPOP. A lost signal delays a run until the next
-- `lease` or sweep, and loses nothing.

local function signal_coordinators(graph)
  local list = key('bell', graph)
  if call('EXISTS', list) == 0 then call('RPUSH', list, '') end
end

local function signal_if_ready(graph)
  local ready = call('ZRANGEBYSCORE', key('inbox', graph), '-inf', NOW, 'LIMIT', 0, 1)[1]
  if ready then signal_coordinators(graph) end
end

local function offer_unless_there(run)
  if call('ZADD', key('inbox', run.graph), 'NX', NOW, run.id) == 1 then
    call('SADD', key('inboxes'), run.graph)
    signal_coordinators(run.graph)
  end
end

-- `woken` tells a commit that something happened after its lease began, so only an open lease needs it.
local function wake(run)
  if run.lease ~= '' or run.leases ~= '' then set(run, 'woken', '1') end
  offer_unless_there(run)
end

-- True if the inbox was empty, and is no longer listed.
local function unlist_empty_inbox(graph)
  if call('EXISTS', key('inbox', graph)) == 1 then return false end
  call('SREM', key('inboxes'), graph)
  call('DEL', key('bell', graph))
  return true
end

-- A running run will soon be back, so an inbox that it leaves empty stays listed until a sweep.
local function leave_inbox(run)
  call('ZREM', key('inbox', run.graph), run.id)
  if run.status ~= 'running' then unlist_empty_inbox(run.graph) end
end

-- `lease` is the token of the run's current lease. `leases` has the earlier ones since the last commit, because
-- a lease that has run out or was given back may still commit.
local function can_commit(run, token) return run.lease == token or string.find(run.leases, token, 1, true) end

local function replace_lease(run, token)
  if run.lease ~= '' then set(run, 'leases', string.sub(run.leases .. run.lease, -1024)) end
  set(run, 'lease', token)
end

-- Ends the run's lease, if any, and offers it from `time` on.
local function offer_run(run, time)
  replace_lease(run, '')
  call('ZADD', key('inbox', run.graph), digits(time), run.id)
  call('SADD', key('inboxes'), run.graph)
  if time <= now then signal_coordinators(run.graph) end
end

local function message_row(kind, text, task)
  return row(task and {kind, text, task.id, task.order, task.token} or {kind, text})
end

-- Adds an inbox message without waking the run.
local function store_message(run, kind, text, task)
  call('RPUSH', key('news', run.id), message_row(kind, text, task))
end

local function add_message(run, kind, text, task)
  store_message(run, kind, text, task)
  wake(run)
end

-- Wakes the sweepers, once in a script, if `time` is within a second or before all else that is due.
local sweepers_notified = false
local function notify_sweepers(time)
  if sweepers_notified then return end
  local first = tonumber(call('ZRANGE', key('due'), 0, 0, 'WITHSCORES')[2])
  if time < now + 1000000 or not first or time <= first then
    sweepers_notified = true
    publish('due', '', '')
  end
end

-- Has the sweep handle an entry of `due` at this time.
local function schedule(entry, time)
  local before = tonumber(call('ZSCORE', key('due'), entry) or '')
  call('ZADD', key('due'), digits(time), entry)
  if not before or time < before then notify_sweepers(time) end
end

local function drop_timer(run, name)
  call('ZREM', key('due'), row{'timer', run.id, name})
  call('HDEL', key('timers', run.id), name)
end
