-- The indexes that `runs` pages through. Each lists one status, or 'any', by time of creation. A thread's
-- indexes have its space for a graph.

local function run_index(status, graph, thread)
  if thread then return key('thread-runs', status, graph, thread) end
  return graph and key('graph-runs', status, graph) or key('runs', status)
end

local function run_indexes(run, status)
  local of_thread = run.thread and run_index(status, run.space, run.thread) or nil
  return {run_index(status), run_index(status, run.graph), of_thread}
end

local function list_run(run, status)
  for _, index in ipairs(run_indexes(run, status)) do call('ZADD', index, run.created, run.id) end
end

local function unlist_run(run, status)
  for _, index in ipairs(run_indexes(run, status)) do call('ZREM', index, run.id) end
end

-- Sets why the deployed code cannot advance the run, or clears that if `reason` is false.
local function set_stranded(run, reason)
  if reason == run.stranded then return end
  if reason then
    call('ZADD', key('stranded', run.graph), run.created, run.id)
  else
    call('ZREM', key('stranded', run.graph), run.id)
  end
  set(run, 'stranded', reason)
end
