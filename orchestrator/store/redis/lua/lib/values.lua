-- A value is stored as its text, or as the row of its text and its base.
-- Uses: pages

local function values_key(run, id)
  if run.thread and string.sub(id, 1, #THREAD_VALUE) == THREAD_VALUE then
    return key('thread-values', run.space, run.thread)
  end
  return run.id and key('values', run.id)
end

-- A larger patch is not worth sending to a coordinator that may not need it.
local MAX_HANDED_BYTES = 32768

-- Gives the id of a small patch among the values, if there is one.
local function take_values(run)
  local patch = false
  for _ = 1, tonumber(take()) do
    local id, stored = take(), take()
    call('HSET', values_key(run, id), id, stored)
    if #stored <= MAX_HANDED_BYTES and string.find(stored, GAP, 1, true) then patch = id end
  end
  return patch
end

-- Reads a page of the wanted values and of the bases under them. Gives id, text and base of each in one flat
-- list, and the ids that did not fit.
local function read_values(run, ids, known_ids)
  local passed, values, unread = {}, {}, {}
  for _, id in ipairs(known_ids) do passed[id] = true end
  for _, id in ipairs(ids) do passed[id] = true end
  for _, id in ipairs(ids) do
    local hash = values_key(run, id)
    if page_is_full() then
      unread[#unread + 1] = id
    elseif hash then
      local stored = call('HGET', hash, id)
      if stored then
        add_to_page(stored)
        local value, at = split(stored), #values
        if #value > 2 then refuse('newer') end
        local base = value[2] or false
        values[at + 1], values[at + 2], values[at + 3] = id, value[1], base
        -- The loop goes on to what is added here.
        if base and not passed[base] then ids[#ids + 1], passed[base] = base, true end
      end
    end
  end
  return {values, unread}
end
