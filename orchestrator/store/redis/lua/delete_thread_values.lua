-- Remove a page of a thread's values, if it has the value that succeeds them. Works when Redis is full.
-- Keys: the thread's values.
-- Arguments: space, thread, the successor's id, [id].
-- Replies: how many were removed.
-- A repeat: changes nothing, and replies 0.

local space, thread = take(), take()
check_thread(space, thread)
local hash = key('thread-values', space, thread)
if call('HEXISTS', hash, take()) == 0 then return 0 end
return call('HDEL', hash, unpack(take_list()))
