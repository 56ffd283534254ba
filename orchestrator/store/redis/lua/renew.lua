-- Extend the leases of running tasks. Works when Redis is full, so that no node runs twice for that.
-- Uses: inline
-- Keys: the runs' tasks, what is due.
-- Arguments: [run, task, token].
-- Replies: the positions, from 0, of the claims that are no longer current.
-- A repeat: extends them again.

local function renew(run, id, token)
  local inline = is_inline(run, id) and inline_task(run)
  local task = inline or find_task(run, id)
  if not task or task.state ~= 'running' or task.token ~= token then return false end
  if inline then
    claim_inline(run, token, task.worker)
  else
    call('ZADD', key('due'), digits(now + LEASE), lease_entry(task))
  end
  return true
end

go_on_if_full()
local stale = {}
for position = 0, tonumber(take()) - 1 do
  -- One unreadable run must not cost the other claims their leases.
  local readable, current = pcall(renew, find_run(take()), take(), take())
  if not (readable and current) then stale[#stale + 1] = position end
end
return stale
