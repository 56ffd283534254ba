-- Read tasks: the named ones, or from a cursor on a page of all.
-- Uses: tasks
-- Keys: the run's hash, tasks and specs.
-- Arguments: run, cursor?, [task].
-- Replies: the next cursor or nil, and the order, id, spec, queue, state, worker and awaited limit of each.
-- A repeat: is harmless, because nothing is written.

local run, cursor, ids = open_committed_run(take()), take(), take_list()
local tasks = {}
if not run then return {false, tasks} end

local function read(id)
  local task = find_task(run, id)
  if not task then return end
  local spec = call('HGET', key('specs', run.id), id)
  page_bytes = page_bytes + #(spec or '')
  tasks[#tasks + 1] = {tonumber(task.order), id, spec, task.queue, task.state, task.worker, task.parked}
end

for _, id in ipairs(ids) do read(id) end
return {cursor and scan(key('tasks', run.id), cursor, read), tasks}
