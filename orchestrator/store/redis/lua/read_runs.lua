-- Read a page of the runs that are in all of some listings, newest first, without those that cannot be read.
-- Uses: listing
-- Keys: the listings, their runs' hashes and logs.
-- Arguments: status or 'any', graph?, thread?, [tag], created since?, created before?, limit.
-- Replies: the records, and the `created before` to go on with, or nil if there are no more to look at.
-- A repeat: is harmless, because nothing is written.

local indexes = {run_index(take(), take(), take())}
for i, tag in ipairs(take_list()) do indexes[i + 1] = key('tag-runs', tag) end
local since, before, limit = take() or '-inf', take(), tonumber(take())
local below = before and '(' .. before or '+inf'

-- Only the listing with the fewest runs is walked, so the others cost nothing however long they are.
local sizes = {}
for _, index in ipairs(indexes) do sizes[index] = indexes[2] and call('ZCOUNT', index, since, below) end
table.sort(indexes, function(a, b) return sizes[a] < sizes[b] end)

local size = indexes[2] and PAGE or math.min(limit, PAGE)
local page, runs = call('ZREVRANGEBYSCORE', indexes[1], below, since, 'WITHSCORES', 'LIMIT', 0, size), {}
for i = 1, #page, 2 do
  local id, created, matches = page[i], page[i + 1], true
  for other = 2, #indexes do matches = matches and call('ZSCORE', indexes[other], id) == created end
  if matches then
    local readable, reply = pcall(run_reply, (find_run(id)))
    if readable then runs[#runs + 1] = reply end
    if #runs == limit then return {runs, false} end
  end
end
return {runs, #page == 2 * size and page[#page]}
