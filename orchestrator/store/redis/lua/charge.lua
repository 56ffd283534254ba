-- Add to a run's counters, unless one of them has reached its ceiling.
-- Keys: the run's hash, counters and charges, and its graph's totals.
-- Arguments: run, the charge's id, [counter, ceiling], [counter, amount].
-- Replies: the counter that is at its ceiling, or nil.
-- A repeat: changes nothing, and replies nil if the charge was applied.

local run, id = open_run(take()), take()
if not run or call('SISMEMBER', key('charges', run.id), id) == 1 then return false end

local counters, totals = key('counters', run.id), key('totals', run.graph)
for _ = 1, tonumber(take()) do
  local name, ceiling = take(), tonumber(take())
  if tonumber(call('HGET', counters, name) or 0) >= ceiling then return name end
end

call('SADD', key('charges', run.id), id)
local has_room = call('HLEN', totals) < MAX_TOTALS
for _ = 1, tonumber(take()) do
  local name, amount = take(), take()
  call('HINCRBY', counters, name, amount)
  if string.find(name, MODEL_COUNTER, 1, true) == 1 and (has_room or call('HEXISTS', totals, name) == 1) then
    redis.pcall('HINCRBY', totals, name, amount) -- A total that overflows must not fail a run.
  end
end
return false
