-- Write something that changes nothing, so that the WAIT which follows covers every earlier write.
-- Since Redis 7.2, WAIT covers only the writes of its own connection, and so nothing after a read or a repeat.
-- Keys: the slot's key.
-- Arguments: none.
-- Replies: nothing.
-- A repeat: does the same again.

redis.call('DEL', KEYS[1]) -- A full Redis lets a script through if it starts with a removal.
redis.call('SADD', KEYS[1], '')
redis.call('DEL', KEYS[1])
