-- Remove a finished or damaged run. Works when Redis is full.
-- Uses: forget
-- Keys: the run's, and every index that names it.
-- Arguments: run.
-- Replies: 1, or 0 if the run is unfinished, holds its thread or is queued on it.
-- A repeat: changes nothing and replies 1.

local id = take()
local run, problem = find_run(id)
if problem == 'newer' then refuse(problem) end
if not run and not problem then return 1 end
if run and not FINISHED[run.status] then return 0 end
if run and run.thread then
  if holder_of(run.graph, run.thread) == id then return 0 end
  if call('LPOS', key('turns', run.graph, run.thread), id) then return 0 end
end
forget(id)
reopen_limits()
return 1
