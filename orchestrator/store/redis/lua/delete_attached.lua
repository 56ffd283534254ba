-- Remove a page of the keys that are kept beside the store for a tenant. Works when Redis is full.
-- Keys: the tenant's `attached`, and those that it names.
-- Arguments: the tenant's prefix.
-- Replies: how many were left to remove.
-- A repeat: removes the next page, if there is any.

local attached = key('attached', take())
local names = call('SRANDMEMBER', attached, PAGE)
for _, name in ipairs(names) do
  call('UNLINK', name)
  call('SREM', attached, name)
end
return #names
