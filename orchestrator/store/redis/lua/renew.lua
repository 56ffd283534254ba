-- Extend the leases of running tasks. Works when Redis is full, so that no node runs twice for that.
-- Uses: tasks
-- Keys: the runs' tasks, what is due.
-- Arguments: [run, task, token].
-- Replies: the positions, from 0, of the claims that are no longer current.
-- A repeat: extends them again.

local stale = {}
for position = 0, tonumber(take()) - 1 do
  local run, id, token = find_run(take()), take(), take()
  -- One unreadable run must not cost the other claims their leases.
  local readable, task = pcall(find_task, run, id)
  if readable and task and task.state == 'running' and task.token == token then
    call('ZREM', key('due'), lease_entry(task))
    call('ZADD', key('due'), digits(now + LEASE), lease_entry(task))
  else
    stale[#stale + 1] = position
  end
end
return stale
