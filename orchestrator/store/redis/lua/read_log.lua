-- Read a page of a run's log.
-- Uses: pages
-- Keys: the run's hash and log.
-- Arguments: run, the number of the first entry, how many at most.
-- Replies: 1 if the page was full and else 0, and the entries as XRANGE gives them.
-- A repeat: is harmless, because nothing is written.

local run, first, most = open_run(take()), tonumber(take()), tonumber(take())
local entries = {}
while run and #entries < most do
  if page_is_full() then return {1, entries} end
  local count = math.min(STEP, most - #entries)
  local found = call('XRANGE', key('log', run.id), digits(first) .. '-0', '+', 'COUNT', count)
  for _, entry in ipairs(found) do
    add_to_page(entry[2][4])
    entries[#entries + 1] = entry
  end
  if #found < count then break end
  first = first + count
end
return {0, entries}
