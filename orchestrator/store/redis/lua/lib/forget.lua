-- Removes a run and all that names it, even if it is damaged.
-- Uses: limits threads listing

local function forget_in_graph(run)
  leave_inbox(run)
  unlist_run(run, 'any')
  for status in pairs(FINISHED) do unlist_run(run, status) end
end

local function forget(id)
  local f = redis.pcall('HMGET', key('run', id), 'graph', 'thread')
  local run = {id = id, key = key('run', id), graph = f[1], thread = f[1] and f[2]}
  if run.thread then check_thread(run.graph, run.thread) end
  call('ZREM', key('expiry'), id)
  pcall(halt, run)
  if run.thread then
    leave_thread(run)
    local thread = key('thread', run.graph, run.thread)
    if call('HGET', thread, 'last_turn') == id then call('HDEL', thread, 'last_turn') end
  end
  for _, graph in ipairs(run.graph and {run.graph} or call('SMEMBERS', key('graphs'))) do
    run.graph = graph
    forget_in_graph(run)
  end
  call('ZREM', key('asking'), id)
  for kind in string.gmatch(RUN_KINDS, '%S+') do call('UNLINK', key(kind, id)) end
  publish('run', id, '')
end
