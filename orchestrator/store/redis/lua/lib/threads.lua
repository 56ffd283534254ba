-- Which run holds a thread, and which runs are queued behind it.
-- Uses: inbox upgrade

-- Gives the `ThreadRecord`, or false. Ends the script if the thread is of a newer format.
local function thread_reply(graph, thread)
  local f = call('HMGET', key('thread', graph, thread), 'state', 'turn', 'last_turn', 'updated', 'format')
  if is_newer(f[5]) then refuse_thread() end
  if not f[4] then return false end
  return {graph, thread, f[1], f[2], call('LRANGE', key('turns', graph, thread), 0, -1), f[3], f[4]}
end

-- Gives the id of the run that holds the thread, or false. Ends the script if the thread is of a newer
-- format. A holder whose hash was removed by hand must not block its thread for ever.
local function holder_of(graph, thread)
  local f = call('HMGET', key('thread', graph, thread), 'turn', 'format')
  if is_newer(f[2]) then refuse_thread() end
  return f[1] and call('EXISTS', key('run', f[1])) == 1 and f[1]
end

local function set_thread_state(run, state)
  call('HSET', key('thread', run.graph, run.thread), 'state', state, 'updated', NOW)
end

-- Sends an inbox message to a turn of any format, so that a thread's queue can mix formats.
local function message_turn(id, graph, kind)
  local run, hash = find_run(id), key('run', id)
  if run then
    if run.graph == graph then add_message(run, kind, '') end
  elseif redis.pcall('HGET', hash, 'graph') == graph then
    store_message({id = id}, kind, '')
    call('HSET', hash, 'woken', '1')
    offer_unless_there({id = id, graph = graph})
  end
end

-- Gives a free thread to the first run in its queue.
local function admit_next(graph, thread)
  local hash = key('thread', graph, thread)
  call('HSET', hash, 'updated', NOW)
  while not holder_of(graph, thread) do
    local id = call('LPOP', key('turns', graph, thread))
    if not id then return call('HDEL', hash, 'turn') end
    call('HSET', hash, 'turn', id, 'last_turn', id)
    message_turn(id, graph, 'admitted')
    local run = find_run(id)
    if run then upgrade(run) end
    if run and run.format == FORMAT then upgrade_thread(graph, thread) end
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
