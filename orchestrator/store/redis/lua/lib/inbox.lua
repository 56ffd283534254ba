-- News, the inbox, and what falls due.
--
-- A graph's inbox scores each woken or leased run by the time from which it can be leased. The graph's bell
-- only ends a BLPOP: a ring that is lost delays a run until the next `lease` or sweep, and loses nothing.

local function ring(graph)
  local bell = key('bell', graph)
  if call('EXISTS', bell) == 0 then call('RPUSH', bell, '') end
end

local function ring_if_ready(graph)
  if call('ZRANGEBYSCORE', key('inbox', graph), '-inf', NOW, 'LIMIT', 0, 1)[1] then ring(graph) end
end

local function wake(run)
  call('HSET', run.key, 'woken', '1')
  if call('ZADD', key('inbox', run.graph), 'NX', NOW, run.id) == 1 then
    call('SADD', key('inboxes'), run.graph)
    ring(run.graph)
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
  if time <= now then ring(run.graph) end
end

local function add_news(run, kind, text, task)
  local news = task and {kind, text, task.id, task.order, task.token} or {kind, text}
  call('RPUSH', key('news', run.id), row(news))
end

local function tell(run, kind, text, task)
  add_news(run, kind, text, task)
  wake(run)
end

local sweepers_told = false
local function tell_sweepers(time)
  if sweepers_told then return end
  local first = tonumber(call('ZRANGE', key('due'), 0, 0, 'WITHSCORES')[2])
  if time < now + 1000000 or not first or time <= first then
    sweepers_told = true
    publish('due', '', '')
  end
end

local function schedule(entry, time)
  local before = tonumber(call('ZSCORE', key('due'), entry) or '')
  call('ZADD', key('due'), digits(time), entry)
  if not before or time < before then tell_sweepers(time) end
end

local function drop_timer(run, name)
  call('ZREM', key('due'), row{'timer', run.id, name})
  call('HDEL', key('timers', run.id), name)
end
