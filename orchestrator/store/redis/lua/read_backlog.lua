-- Count each queue's tasks that are sent and unclaimed.
-- Keys: the queues'.
-- Arguments: none.
-- Replies: pairs of queue and count.
-- A repeat: is harmless, because nothing is written.

local backlog = {}
for i, queue in ipairs(call('SMEMBERS', key('queues'))) do
  backlog[i] = {queue, call('ZCARD', key('sent', queue))}
end
return backlog
