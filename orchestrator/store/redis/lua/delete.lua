-- Remove a finished or damaged run. Works when Redis is full.
-- Uses: forget
-- Keys: the run's, and every index that names it.
-- Arguments: run, whether to take it off its thread, tasks cursor?, timers cursor?.
-- Replies: 1, or 0 if the run is unfinished, holds its thread or is queued on it. A damaged run is halted
--   first, and while that takes more pages the reply is the two cursors to call again with.
-- A repeat: changes nothing and replies 1.

local id, off_thread = take(), take_flag()
local run, problem = find_run(id)
if problem == 'newer' then refuse(problem) end
if not run and not problem then return 1 end
if run then
  if run.committing then refuse_committing() end
  if not FINISHED[run.status] then return 0 end
  if run.thread and not off_thread and has_place(run) then return 0 end
else
  local cursors = {tasks_cursor = take(), timers_cursor = take()}
  if halt_damaged(id, cursors) then
    reopen_limits()
    return {cursors.tasks_cursor, cursors.timers_cursor}
  end
end
forget(id)
reopen_limits()
return 1
