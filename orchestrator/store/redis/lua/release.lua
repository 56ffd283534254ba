-- Give a leased run back unchanged. Works when Redis is full.
-- Uses: inbox
-- Keys: the run's hash, the inbox.
-- Arguments: run, token, delay.
-- Replies: nothing.
-- A repeat: changes nothing, because the lease is gone.

local run, token, delay = open_run(take()), take(), tonumber(take())
if run and run.lease == token then
  go_on_if_full()
  offer_run(run, now + delay)
  if delay > 0 then notify_sweepers(now + delay) end
end
