-- Remove a page of a thread's runs, oldest first, and with the last of them the thread and its values. Works
-- when Redis is full.
-- Uses: forget
-- Keys: the thread's, its runs', and every index that names them.
-- Arguments: space, thread.
-- Replies: 1, or 0 while a turn holds the thread, or 'more' if the caller must call again.
-- A repeat: removes the next page, if there is any.

local space, thread = take(), take()
if holder_of(space, thread) then return 0 end

local turns = run_index('any', space, thread)
local ids = call('ZRANGE', turns, 0, RUNS_PER_PAGE - 1)
for _, id in ipairs(ids) do
  local _, problem = find_run(id)
  if problem == 'newer' then refuse(problem) end
end

call('UNLINK', key('turns', space, thread))
for _, id in ipairs(ids) do
  halt_and_forget(id)
  call('ZREM', turns, id)
end
reopen_limits()
if call('EXISTS', turns) == 1 then return 'more' end

call('UNLINK', key('thread', space, thread), key('thread-values', space, thread))
call('ZREM', key('threads', space), thread)
for status in pairs(FINISHED) do call('UNLINK', run_index(status, space, thread)) end
return 1
