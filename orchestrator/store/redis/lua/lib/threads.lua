-- Whose turn it is on a thread.
-- Uses: inbox

local function thread_reply(graph, thread)
  local f = call('HMGET', key('thread', graph, thread), 'state', 'turn', 'last_turn', 'updated')
  if not f[4] then return false end
  return {graph, thread, f[1], f[2], call('LRANGE', key('turns', graph, thread), 0, -1), f[3], f[4]}
end

-- A holder whose hash was removed by hand must not block its thread for ever.
local function holder_of(graph, thread)
  local id = call('HGET', key('thread', graph, thread), 'turn')
  return id and call('EXISTS', key('run', id)) == 1 and id
end

local function tell_turn(id, graph, kind)
  local hash = key('run', id)
  if redis.pcall('HGET', hash, 'graph') == graph then tell({id = id, key = hash, graph = graph}, kind, '') end
end

local function admit_next(graph, thread)
  local hash = key('thread', graph, thread)
  call('HSET', hash, 'updated', NOW)
  while not holder_of(graph, thread) do
    local id = call('LPOP', key('turns', graph, thread))
    if not id then return call('HDEL', hash, 'turn') end
    call('HSET', hash, 'turn', id, 'last_turn', id)
    tell_turn(id, graph, 'admitted')
  end
end

-- Lets go of the thread, or of a place in its queue.
local function leave_thread(run)
  local hash = key('thread', run.graph, run.thread)
  if call('HGET', hash, 'turn') == run.id then
    call('HDEL', hash, 'turn')
  elseif call('LREM', key('turns', run.graph, run.thread), 1, run.id) == 0 then
    return
  end
  admit_next(run.graph, run.thread)
end
