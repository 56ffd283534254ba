-- Count each queue's tasks that are sent and unclaimed, or list a page of those that are inline.
-- Keys: the queues', `inline`, its runs' hashes.
-- Arguments: the cursor in `inline`, which is '0' at first.
-- Replies: at first, pairs of queue and count; pairs of run and queue; and the next cursor or nil.
-- A repeat: is harmless, because nothing is written.

local cursor, counts, inline = take(), {}, {}
for i, queue in ipairs(cursor == '0' and call('SMEMBERS', key('queues')) or {}) do
  counts[i] = {queue, call('ZCARD', key('sent', queue))}
end

local found = call('ZSCAN', key('inline'), cursor, 'COUNT', PAGE)
for i = 1, #found[2], 2 do
  local run = find_run(found[2][i])
  local queue = run and run.claim == '' and split(run.task)[3]
  if queue then inline[#inline + 1] = {run.id, queue} end
end
return {counts, inline, found[1] ~= '0' and found[1]}
