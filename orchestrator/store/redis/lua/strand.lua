-- Set or clear why the deployed code cannot advance a run.
-- Uses: listing
-- Keys: the run's hash, its graph's stranded runs.
-- Arguments: run, its time of creation, its version, reason?.
-- Replies: nothing.
-- A repeat: changes nothing.

local run, created, version = open_run(take()), take(), take()
if run and run.created == created and run.version == version and not FINISHED[run.status] then
  set_stranded(run, take())
end
