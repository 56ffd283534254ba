-- Give back the runs that a dead process has leased. Works when Redis is full.
-- Uses: inbox
-- Keys: the inboxes and their wake-up lists, each leased run's hash.
-- Arguments: the holder, with which the tokens of that process begin.
-- Replies: nothing.
-- A repeat: changes nothing, because the leases are gone.

-- Far more than a fleet leases of one graph. A lease that is missed runs out by itself.
local MOST = 1000

local holder = take()
go_on_if_full()
for _, graph in ipairs(call('SMEMBERS', key('inboxes'))) do
  local inbox = key('inbox', graph)
  local leased = call('ZREVRANGEBYSCORE', inbox, digits(now + LEASE), '(' .. NOW, 'LIMIT', 0, MOST)
  for i = #leased, 1, -1 do
    local run = find_run(leased[i])
    if run and string.sub(run.lease, 1, #holder) == holder then offer_run(run, now) end
  end
end
