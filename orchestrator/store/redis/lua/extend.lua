-- Renew a coordinator's lease, if it still has it. Works when Redis is full.
-- Keys: the run's hash, the inbox.
-- Arguments: run, token.
-- Replies: nothing.
-- A repeat: renews it again.

local run = open_run(take())
if run and run.lease == take() then
  call('ZREM', key('inbox', run.graph), run.id)
  call('ZADD', key('inbox', run.graph), digits(now + LEASE), run.id)
end
