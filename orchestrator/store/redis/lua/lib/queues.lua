-- The Celery messages that wait for their turn in a queue. See process/lanes.py.
-- Uses: fair_line
--
-- These scripts have a key prefix of their own. In place of the channel prefix they get that of Celery's lists.

local function open_queue(name)
  local function lane(tenant, priority)
    return is_plain(tenant, priority) and CHANNELS .. name or key('lane', name, tenant, priority)
  end
  local queue = open_line(key('rotation', name), key('tenants', name), lane)
  queue.sent, queue.tokens = key('sent', name), key('tokens', name)
  return queue
end

-- Leaves a token for each message outside the plain lane, however many tokens were lost or were on their way.
-- A line that has only its count of turns left gets one too, so that a worker comes and clears it.
local function restock_tokens(queue)
  local wanted = queue.stored and math.max(1, call('ZCARD', queue.sent)) or 0
  if wanted == 0 then return call('DEL', queue.tokens, queue.sent, queue.tenants) end
  local missing = wanted - call('LLEN', queue.tokens)
  if missing < 0 then call('LTRIM', queue.tokens, 0, wanted - 1) end
  while missing > 0 do
    local tokens = {}
    for i = 1, math.min(missing, PAGE) do tokens[i] = '' end
    call('LPUSH', queue.tokens, unpack(tokens))
    missing = missing - #tokens
  end
end
