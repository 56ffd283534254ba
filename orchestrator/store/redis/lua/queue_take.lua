-- Take the messages whose turn it is, and put the queue's tokens right. Works when Redis is full.
-- Uses: queues
-- Keys: the queue's.
-- Arguments: queue, how many messages at most.
-- Replies: the messages.
-- A repeat: takes further messages. The first are then lost, and a sweep sends them again.

go_on_if_full()
local queue, most, messages, tags = open_queue(take()), tonumber(take()), {}, {}
local function pop(lane) return call('RPOP', lane) end
while #messages < most do
  local entry, turn = first_in_line(queue, pop)
  if not entry then break end
  end_turn(queue, turn)
  local fields = is_plain(turn.tenant, turn.priority) and {false, entry} or split(entry)
  tags[#tags + 1], messages[#messages + 1] = fields[1] or nil, fields[2]
end
if #tags > 0 and queue.stored then call('ZREM', queue.sent, unpack(tags)) end
restock_tokens(queue)
return messages
