-- Named tables of texts by key. Each entry is a hash, and the table's sorted set has the keys in order.

-- Gives the entry's text and its expiry?, or nil if it is absent or has expired.
local function find_entry(name, id)
  local f = call('HMGET', key('entry', name, id), 'text', 'expires')
  if f[1] and (not f[2] or tonumber(f[2]) > now) then return f[1], f[2] end
end

local function delete_entry(name, id)
  call('UNLINK', key('entry', name, id))
  call('ZREM', key('entry-expiry'), row{name, id})
  call('ZREM', key('table', name), id)
  if call('EXISTS', key('table', name)) == 0 then call('SREM', key('tables'), name) end
end

-- At most `count` keys with this prefix, from `from` on, which is a bound as ZRANGEBYLEX takes it.
local function keys_with(name, prefix, from, count)
  return call('ZRANGEBYLEX', key('table', name), from, '(' .. prefix .. GAP, 'LIMIT', 0, count)
end
