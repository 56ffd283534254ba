-- Remove a page of a tenant's keys that belong to no run: its counts of rates, and what is kept beside the
-- store. Works when Redis is full.
-- Keys: the tenant's `attached` and `quota-rates`, and those that they name.
-- Arguments: the tenant's prefix.
-- Replies: how many were left to remove.
-- A repeat: removes the next page, if there is any.

local tenant = take()
local attached, rates = key('attached', tenant), key('quota-rates', tenant)

local function remove(names, command, index)
  for _, name in ipairs(names) do
    call('UNLINK', name)
    call(command, index, name)
  end
  return #names
end

return remove(call('SRANDMEMBER', attached, PAGE), 'SREM', attached)
  + remove(call('ZRANGE', rates, 0, PAGE - 1), 'ZREM', rates)
