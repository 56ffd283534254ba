-- Read schedules: the named ones, or else the first of those that are due.
-- Keys: the schedules', `ticks`.
-- Arguments: [schedule], how many due schedules at most.
-- Replies: the time, and the id, version, text and due time of each schedule.
-- A repeat: is harmless. It only unlists schedules whose keys were removed by hand.

local ids, most, found = take_list(), take(), {}
if not ids[1] then ids = call('ZRANGEBYSCORE', key('ticks'), '-inf', NOW, 'LIMIT', 0, most) end
for _, id in ipairs(ids) do
  local f = redis.pcall('HMGET', key('schedule', id), 'version', 'text')
  if f[1] and f[2] then
    found[#found + 1] = {id, f[1], f[2], call('ZSCORE', key('ticks'), id)}
  else
    call('ZREM', key('schedules'), id)
    call('ZREM', key('ticks'), id)
  end
end
return {NOW, found}
