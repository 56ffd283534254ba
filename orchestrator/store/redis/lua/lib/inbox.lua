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

local function wake(run)
  call('HSET', run.key, 'woken', '1')
  if call('ZADD', key('inbox', run.graph), 'NX', NOW, run.id) == 1 then
    call('SADD', key('inboxes'), run.graph)
    signal_coordinators(run.graph)
  end
end

local function leave_inbox(run)
  local inbox = key('inbox', run.graph)
  call('ZREM', inbox, run.id)
  if call('EXISTS', inbox) == 0 then
    call('SREM', key('inboxes'), run.graph)
    call('DEL', key('bell', run.graph))
  end
end

-- Ends the run's lease, if any, and offers it from `time` on.
local function offer_run(run, time)
  call('HDEL', run.key, 'lease')
  call('ZADD', key('inbox', run.graph), digits(time), run.id)
  call('SADD', key('inboxes'), run.graph)
  if time <= now then signal_coordinators(run.graph) end
end

-- Adds an inbox message without waking the run.
local function store_message(run, kind, text, task)
  local message = task and {kind, text, task.id, task.order, task.token} or {kind, text}
  call('RPUSH', key('news', run.id), row(message))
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
