-- Count the tasks that windows hold back, behind a page of a queue's unclaimed tasks.
-- Uses: tasks
-- Keys: the queue's, its runs' hashes and lanes.
-- Arguments: queue, the cursor, which is '0' at first.
-- Replies: pairs of run and count, and the next cursor or nil. A run may be on several pages.
-- A repeat: is harmless, because nothing is written.

local queue, cursor, seen, counts = take(), take(), {}, {}
local found = call('ZSCAN', key('sent', queue), cursor, 'COUNT', PAGE)
for i = 1, #found[2], 2 do
  local id = split(found[2][i])[1]
  local count = not seen[id] and tonumber(redis.pcall('ZCARD', key('lane', id, queue_lane(queue)))) or 0
  local run = count > 0 and find_run(id)
  if run and not run.suspended then counts[#counts + 1] = {id, count} end
  seen[id] = true
end
return {counts, found[1] ~= '0' and found[1]}
