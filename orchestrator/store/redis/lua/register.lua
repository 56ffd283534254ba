-- List a process for three leases, and register graphs for good. Works when Redis is full, so that the
-- fleet does not seem to have died.
-- Keys: members, alive, graphs.
-- Arguments: member id, the member as JSON, [graph to register].
-- Replies: nothing.
-- A repeat: lists it for three leases from then.

local id = take()
call('ZREM', key('alive'), id)
call('HSET', key('members'), id, take())
call('ZADD', key('alive'), digits(now + 3 * LEASE), id)
for _, graph in ipairs(take_list()) do call('SADD', key('graphs'), graph) end
