-- Read a thread's values and the chains of bases that they rest on.
-- Uses: values
-- Keys: the thread's values.
-- Arguments: graph, thread, [id].
-- Replies: id, text and base of each value in one flat list, and the ids that did not fit in the page.
-- A repeat: is harmless, because nothing is written.

local graph, thread = take(), take()
check_thread(graph, thread)
return read_values({graph = graph, thread = thread}, take_list(), {})
