-- Read a page of runs, newest first, leaving out those that cannot be read.
-- Uses: listing
-- Keys: one listing, its runs' hashes and logs.
-- Arguments: status or 'any', graph?, thread?, created before?, limit.
-- Replies: the records.
-- A repeat: is harmless, because nothing is written.

local index, before, limit = run_index(take(), take(), take()), take(), tonumber(take())
local runs = {}
while #runs < limit do
  local below = before and '(' .. before or '+inf'
  local page = call('ZREVRANGEBYSCORE', index, below, '-inf', 'WITHSCORES', 'LIMIT', 0, limit - #runs)
  if #page == 0 then break end
  for i = 1, #page, 2 do
    local readable, reply = pcall(run_reply, (find_run(page[i])))
    if readable then runs[#runs + 1] = reply end
  end
  before = page[#page]
end
return runs
