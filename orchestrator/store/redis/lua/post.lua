-- Add a client's request to a run's inbox messages, and wake the run.
-- Uses: inbox upgrade
-- Keys: the run's requests and inbox messages, the inbox.
-- Arguments: run, request id, text.
-- Replies: 1, or 0 if there is no such run.
-- A repeat: changes nothing and replies 1.

local run = open_run(take())
if not run then return 0 end
if call('SADD', key('requests', run.id), take()) == 1 then
  upgrade(run)
  add_message(run, 'text', take())
end
return 1
