-- Which run holds a thread, and which runs are queued behind it.
-- Uses: inbox upgrade

-- Gives the `ThreadRecord`, or false. Ends the script if the thread is of a newer format.
local function thread_reply(space, thread)
  local f = call('HMGET', key('thread', space, thread), 'state', 'turn', 'last_turn', 'updated', 'format')
  if is_newer(f[5]) then refuse_thread() end
  if not f[4] then return false end
  return {space, thread, f[1], f[2], call('LRANGE', key('turns', space, thread), 0, -1), f[3], f[4]}
end

-- Gives the id of the run that holds the thread, or false. Ends the script if the thread is of a newer
-- format. A holder whose hash was removed by hand must not block its thread for ever.
local function holder_of(space, thread)
  local f = call('HMGET', key('thread', space, thread), 'turn', 'format')
  if is_newer(f[2]) then refuse_thread() end
  return f[1] and call('EXISTS', key('run', f[1])) == 1 and f[1]
end

local function set_thread_state(run, state)
  call('HSET', key('thread', run.space, run.thread), 'state', state, 'updated', NOW)
end

-- Sends an inbox message to a turn of any format, so that a thread's queue can mix formats.
local function message_turn(id, space, kind)
  local run, hash, graph = find_run(id), key('run', id), string.sub(space, #prefix_of(id) + 1)
  if run then
    if run.graph == graph then add_message(run, kind, '') end
  elseif redis.pcall('HGET', hash, 'graph') == graph then
    store_message({id = id}, kind, '')
    call('HSET', hash, 'woken', '1')
    offer_unless_there({id = id, graph = graph})
  end
end

-- Gives a free thread to the first run in its queue.
local function admit_next(space, thread)
  local hash = key('thread', space, thread)
  call('HSET', hash, 'updated', NOW)
  while not holder_of(space, thread) do
    local id = call('LPOP', key('turns', space, thread))
    if not id then return call('HDEL', hash, 'turn') end
    call('HSET', hash, 'turn', id, 'last_turn', id)
    message_turn(id, space, 'admitted')
    local run = find_run(id)
    if run then upgrade(run) end
    if run and run.format == FORMAT then upgrade_thread(space, thread) end
  end
end

-- Whether the run holds its thread, or is queued on it.
local function has_place(run)
  return holder_of(run.space, run.thread) == run.id or call('LPOS', key('turns', run.space, run.thread), run.id)
end

-- Sends an inbox message to the thread's turns: all of them, or only the `last` so many.
local function message_turns(run, kind, last)
  local holder = holder_of(run.space, run.thread)
  if not holder then return end
  local queued = call('LRANGE', key('turns', run.space, run.thread), last and -last or 0, -1)
  if not last or #queued < last then message_turn(holder, run.space, kind) end
  for _, id in ipairs(queued) do message_turn(id, run.space, kind) end
end

-- Gives the run a place on its thread, and tells the turns ahead of it what its `if_busy` means for them.
-- `undismissed` counts the turns since the last that dismissed, so that a long queue is not told again.
local function join_thread(run, if_busy)
  local hash, turns = key('thread', run.space, run.thread), key('turns', run.space, run.thread)
  local undismissed = tonumber(call('HGET', hash, 'undismissed'))
  if if_busy == 'cancel' then message_turns(run, 'superseded') end
  if if_busy == 'dismiss' then
    message_turns(run, 'dismissed', undismissed)
    undismissed = 0
  end
  if undismissed then call('HSET', hash, 'undismissed', undismissed + 1) end
  call('RPUSH', turns, run.id)
  admit_next(run.space, run.thread)
end

-- Lets go of the thread, or of a place in its queue.
local function leave_thread(run)
  local hash = key('thread', run.space, run.thread)
  if call('HGET', hash, 'turn') == run.id then
    call('HDEL', hash, 'turn')
  elseif call('LREM', key('turns', run.space, run.thread), 1, run.id) == 0 then
    return
  end
  admit_next(run.space, run.thread)
end
