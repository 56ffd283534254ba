-- Remove a schedule. Works when Redis is full.
-- Keys: the schedule's, `schedules`, `ticks`.
-- Arguments: schedule.
-- Replies: nothing.
-- A repeat: changes nothing.

local id = take()
call('UNLINK', key('schedule', id))
call('ZREM', key('schedules'), id)
call('ZREM', key('ticks'), id)
