-- Read a page of the ids of a thread's values, with those of their bases.
-- Uses: pages
-- Keys: the thread's values.
-- Arguments: space, thread, cursor.
-- Replies: the next cursor or nil, and the id and base of each value.
-- A repeat: is harmless, because nothing is written.

local space, thread = take(), take()
check_thread(space, thread)
local hash, found = key('thread-values', space, thread), {}
local cursor = scan(hash, take(), function(id)
  found[#found + 1] = {id, split(call('HGET', hash, id))[2] or false}
end)
return {cursor, found}
