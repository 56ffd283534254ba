-- Remove a thread, its values and its runs. Works when Redis is full.
-- Uses: forget
-- Keys: the thread's, its runs', and every index that names them.
-- Arguments: graph, thread.
-- Replies: 1, or 0 while a turn holds the thread.
-- A repeat: changes nothing and replies 1.

local graph, thread = take(), take()
if holder_of(graph, thread) then return 0 end

local ids = call('ZRANGE', run_index('any', graph, thread), 0, -1)
for _, id in ipairs(ids) do
  local _, problem = find_run(id)
  if problem == 'newer' then refuse(problem) end
end

call('UNLINK', key('thread', graph, thread), key('turns', graph, thread), key('thread-values', graph, thread))
call('ZREM', key('threads', graph), thread)
for _, id in ipairs(ids) do forget(id) end
call('UNLINK', run_index('any', graph, thread))
for status in pairs(FINISHED) do call('UNLINK', run_index(status, graph, thread)) end
reopen_limits()
return 1
