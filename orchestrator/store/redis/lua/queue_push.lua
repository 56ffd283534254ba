-- Add messages to their lanes in one queue. Refused when Redis is full.
-- Uses: queues
-- Keys: the queue's.
-- Arguments: queue, [tenant, priority, [when it was sent, tag, message]].
-- Replies: nothing.
-- A repeat: doubles the messages, which is harmless.

local queue = open_queue(take())
for _ = 1, tonumber(take()) do
  local tenant, priority, times, entries = take(), take(), {}, {}
  for i = 1, tonumber(take()) do
    local sent_at, tag = take(), take()
    times[2 * i - 1], times[2 * i], entries[i] = sent_at, tag, tag .. GAP .. take()
  end
  call('ZADD', queue.sent, unpack(times))
  call('LPUSH', queue.lane(tenant, priority), unpack(entries))
  join_line(queue, tenant, priority)
end
restock_tokens(queue)
