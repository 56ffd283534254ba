-- Read a thread's values and the chains of bases that they rest on.
-- Uses: values
-- Keys: the thread's values.
-- Arguments: space, thread, [id].
-- Replies: id, text and base of each value in one flat list, and the ids that did not fit in the page.
-- A repeat: is harmless, because nothing is written.

local space, thread = take(), take()
check_thread(space, thread)
return read_values({space = space, thread = thread}, take_list(), {})
