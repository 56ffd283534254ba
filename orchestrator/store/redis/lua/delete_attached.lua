-- Remove a page of a tenant's keys that belong to no run: its counts of rates, and what is kept beside the
-- store. Works when Redis is full.
-- Keys: the tenant's `attached` and `quota-rates`, and those that they name.
-- Arguments: the tenant's prefix.
-- Replies: how many were left to remove.
-- A repeat: removes the next page, if there is any.

local tenant = take()
for _, index in ipairs({key('attached', tenant), key('quota-rates', tenant)}) do
  local names = call('SRANDMEMBER', index, PAGE)
  for _, name in ipairs(names) do
    call('UNLINK', name)
    call('SREM', index, name)
  end
  if #names > 0 then return #names end
end
return 0
