-- Read the sizes of values.
-- Uses: values
-- Keys: the run's hash and values, its thread's values.
-- Arguments: run, [id].
-- Replies: the bytes of each, or 0 where there is no such value.
-- A repeat: is harmless, because nothing is written.

local run, sizes = open_committed_run(take()), take_list()
for i, id in ipairs(sizes) do sizes[i] = run and call('HSTRLEN', values_key(run, id), id) or 0 end
return sizes
