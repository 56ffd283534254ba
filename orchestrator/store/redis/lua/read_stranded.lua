-- Read the runs that are marked as stranded, and a page of those that have been due for a lease.
-- Keys: the graphs, their stranded runs and inboxes, `due`, those runs' hashes.
-- Arguments: how many marked runs of each graph to give.
-- Replies: for each graph that has marked runs its name, their number, and pairs of run and reason; and for
--   each overdue run its id, its graph and its format.
-- A repeat: is harmless. It only unlists runs that a release which knows no marks has finished.

local examples, marked = tonumber(take()), {}
for _, graph in ipairs(call('SMEMBERS', key('graphs'))) do
  local index, reasons = key('stranded', graph), {}
  for _, id in ipairs(call('ZRANGE', index, 0, examples - 1)) do
    local f = redis.pcall('HMGET', key('run', id), 'status', 'stranded')
    if f[2] and not FINISHED[f[1]] then reasons[#reasons + 1] = {id, f[2]} else call('ZREM', index, id) end
  end
  if #reasons > 0 then marked[#marked + 1] = {graph, call('ZCARD', index), reasons} end
end

local overdue = {}
local function add_overdue(sorted_set, most, run_of)
  for _, entry in ipairs(call('ZRANGEBYSCORE', sorted_set, '-inf', digits(now - LEASE), 'LIMIT', 0, most)) do
    local id = run_of(entry) or ''
    local f = redis.pcall('HMGET', key('run', id), 'graph', 'format', 'stranded')
    if f[1] and tonumber(f[2] or '') and not f[3] then overdue[#overdue + 1] = {id, f[1], tonumber(f[2])} end
  end
end

local inboxes = call('SMEMBERS', key('inboxes'))
for _, graph in ipairs(inboxes) do
  add_overdue(key('inbox', graph), math.ceil(PAGE / #inboxes), function(id) return id end)
end
add_overdue(key('inline'), PAGE, function(id) return id end)
add_overdue(key('due'), PAGE, function(entry) return split(entry)[2] end)
return {marked, overdue}
