-- Read a page of the entries of a table whose keys have a prefix.
-- Uses: tables pages
-- Keys: the table's.
-- Arguments: table, prefix, the key to go on after?, limit.
-- Replies: the key, text and expiry? of each, and the key to go on after, or nil if there are no more.
-- A repeat: is harmless, because nothing is written.

local name, prefix, after, size = take(), take(), take(), math.min(tonumber(take()), PAGE)
local ids, entries = keys_with(name, prefix, after and '(' .. after or '[' .. prefix, size), {}
for _, id in ipairs(ids) do
  local text, expires = find_entry(name, id)
  if text then entries[#entries + 1] = {id, text, expires} end
  add_to_page(text or '')
  if page_is_full() then return {entries, id} end
end
return {entries, #ids == size and ids[size]}
