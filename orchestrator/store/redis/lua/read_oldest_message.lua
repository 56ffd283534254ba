-- Read the oldest inbox message that no commit has consumed.
-- Keys: the run's hash and inbox messages.
-- Arguments: run.
-- Replies: the message's text, or nil.
-- A repeat: is harmless, because nothing is written.

local run = open_committed_run(take())
return run and split(call('LINDEX', key('news', run.id), 0) or '')[2] or false
