-- Removes a run and all that names it, even if it is damaged.
-- Uses: limits threads listing

-- Forgetting a run takes about as many commands as fencing off five tasks.
local RUNS_PER_PAGE = math.ceil(PAGE / 5)

local function forget_in_graph(run)
  leave_inbox(run)
  call('ZREM', key('stranded', run.graph), run.id)
  unlist_run(run, 'any')
  for status in pairs(FINISHED) do unlist_run(run, status) end
end

-- The run must have been halted. UNLINK frees its keys in the background, so its size does not matter.
local function forget(id)
  local f = redis.pcall('HMGET', key('run', id), 'graph', 'thread', 'tags')
  local run = {id = id, key = key('run', id), graph = f[1], thread = f[1] and f[2]}
  run.space = run.thread and prefix_of(id) .. run.graph
  if run.thread then check_thread(run.space, run.thread) end
  call('ZREM', key('expiry'), id)
  if run.thread then
    leave_thread(run)
    local thread = key('thread', run.space, run.thread)
    if call('HGET', thread, 'last_turn') == id then call('HDEL', thread, 'last_turn') end
  end
  for _, graph in ipairs(run.graph and {run.graph} or call('SMEMBERS', key('graphs'))) do
    run.graph = graph
    forget_in_graph(run)
  end
  for _, tag in ipairs(f[3] and split(f[3]) or {}) do call('ZREM', key('tag-runs', tag), id) end
  call('ZREM', key('asking'), id)
  call('ZREM', key('committing'), id)
  call('ZREM', key('inline'), id)
  open_runs[id] = nil
  for kind in string.gmatch(RUN_KINDS, '%S+') do call('UNLINK', key(kind, id)) end
  publish('run', id, '')
end

-- Like `halt`, but gives up at the first task that cannot be read.
local function halt_damaged(id, cursors)
  local readable, more = pcall(halt, {id = id, key = key('run', id)}, cursors)
  return readable and more
end

-- For a run that was finished, and so halted, unless it has been damaged since.
local function halt_and_forget(id)
  local run, problem = find_run(id)
  if problem == 'newer' then refuse(problem) end
  if not run or run.committing or not FINISHED[run.status] then
    local cursors = {}
    begin_halt(cursors)
    repeat until not halt_damaged(id, cursors)
  end
  forget(id)
end
