-- Read a run's record.
-- Keys: the run's hash and log.
-- Arguments: run.
-- Replies: the record, or nil.
-- A repeat: is harmless, because nothing is written.

local run = open_committed_run(take())
return run and run_reply(run) or false
