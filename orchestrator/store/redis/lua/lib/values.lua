-- A value is stored as its text, or as the row of its text and its base.

local function values_key(run, id)
  if run.thread and string.sub(id, 1, #THREAD_VALUE) == THREAD_VALUE then
    return key('thread-values', run.graph, run.thread)
  end
  return run.id and key('values', run.id)
end

local function take_values(run)
  for _ = 1, tonumber(take()) do
    local id = take()
    call('HSET', values_key(run, id), id, take())
  end
end

-- Gives id, text and base of each wanted value and of the bases under it, in one flat list.
local function read_values(run, ids, known_ids)
  local known, seen, reply = {}, {}, {}
  for _, id in ipairs(known_ids) do known[id] = true end
  for _, id in ipairs(ids) do
    while id and not seen[id] do
      seen[id] = true
      local hash = values_key(run, id)
      local stored = hash and call('HGET', hash, id)
      if not stored then break end
      local value, at = split(stored), #reply
      if #value > 2 then refuse('newer') end
      reply[at + 1], reply[at + 2], reply[at + 3] = id, value[1], value[2] or false
      id = value[2] and not known[value[2]] and value[2]
    end
  end
  return reply
end
