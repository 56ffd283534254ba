-- Read values and the chains of bases that they rest on.
-- Uses: values
-- Keys: the run's hash and values, its thread's values.
-- Arguments: run, [id], [known id].
-- Replies: id, text and base of each value in one flat list, and the ids that did not fit in the page.
-- A repeat: is harmless, because nothing is written.

local run = open_committed_run(take())
if run and run.thread then check_thread(run.space, run.thread) end
return run and read_values(run, take_list(), take_list()) or {{}, {}}
