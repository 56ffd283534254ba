-- Read tasks: the named ones, or from a cursor on a page of all.
-- Uses: inline
-- Keys: the run's hash, tasks and specs.
-- Arguments: run, cursor?, [task].
-- Replies: the next cursor or nil, and the order, id, spec, queue, state, worker and awaited limit of each.
-- A repeat: is harmless, because nothing is written.

local run, cursor, ids = open_committed_run(take()), take(), take_list()
local tasks = {}
if not run then return {false, tasks} end

local function add(task, spec)
  page_bytes = page_bytes + #(spec or '')
  local limit = task.parked or false
  tasks[#tasks + 1] = {tonumber(task.order), task.id, spec, task.queue, task.state, task.worker, limit}
end

local inline = inline_task(run)
if inline then
  local wanted = cursor
  for _, id in ipairs(ids) do wanted = wanted or id == inline.id end
  if wanted then add(with_definition(inline, inline.definition), run.spec) end
  return {false, tasks}
end

local function read(id)
  local task = find_task(run, id)
  if task then add(task, call('HGET', key('specs', run.id), id)) end
end

for _, id in ipairs(ids) do read(id) end
return {cursor and scan(key('tasks', run.id), cursor, read), tasks}
