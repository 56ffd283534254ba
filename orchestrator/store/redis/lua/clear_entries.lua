-- Delete a page of the entries of a table whose keys have a prefix. Works when Redis is full.
-- Uses: tables
-- Keys: the table's, `tables`, `entry-expiry`.
-- Arguments: table, prefix.
-- Replies: how many were deleted.
-- A repeat: deletes the next page, if there is any.

local name, prefix = take(), take()
local ids = keys_with(name, prefix, '[' .. prefix, PAGE)
for _, id in ipairs(ids) do delete_entry(name, id) end
return #ids
