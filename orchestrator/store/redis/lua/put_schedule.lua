-- Write a schedule if its version is unchanged, and create the runs of its ticks.
-- Uses: submission
-- Keys: the schedule's, `schedules`, `ticks`, those of `submit`.
-- Arguments: schedule, the version that it replaces?, version, text, due?, [those of `take_submission`].
-- Replies: 1, or 0 if the stored version is another.
-- A repeat: changes nothing, and replies 1 until the next write.

local id, replaces, version, text, due = take(), take(), take(), take(), take()
local stored = call('HGET', key('schedule', id), 'version')
if stored ~= replaces then return stored == version and 1 or 0 end

call('HSET', key('schedule', id), 'version', version, 'text', text)
call('ZADD', key('schedules'), 0, id)
if due then
  call('ZADD', key('ticks'), due, id)
  notify_sweepers(tonumber(due))
else
  call('ZREM', key('ticks'), id)
end
for _ = 1, tonumber(take()) do take_outgoing() end
return 1
