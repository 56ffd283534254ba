-- Read tasks: the named ones, or all in the order of their start.
-- Uses: tasks
-- Keys: the run's hash, tasks and specs.
-- Arguments: run, all, [task].
-- Replies: id, spec, queue, state, worker and awaited limit of each.
-- A repeat: is harmless, because nothing is written.

local run, all, ids = open_run(take()), take_flag(), take_list()
if not run then return {} end

local tasks = {}
for _, id in ipairs(all and call('HKEYS', key('tasks', run.id)) or ids) do
  tasks[#tasks + 1] = find_task(run, id)
end
if all then table.sort(tasks, function(a, b) return tonumber(a.order) < tonumber(b.order) end) end
for i, task in ipairs(tasks) do
  local spec = call('HGET', key('specs', run.id), task.id)
  tasks[i] = {task.id, spec, task.queue, task.state, task.worker, task.parked}
end
return tasks
