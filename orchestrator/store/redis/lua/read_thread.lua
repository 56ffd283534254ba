-- Read a thread's record.
-- Uses: threads
-- Keys: the thread's.
-- Arguments: space, thread.
-- Replies: the record, or nil.
-- A repeat: is harmless, because nothing is written.

return thread_reply(take(), take())
