-- Lease the runs that have been on offer for longest.
-- Uses: threads
-- Keys: the inboxes and their bells, each run's, its thread's.
-- Arguments: the stem of the tokens, how many runs at most, how much news at most, [graph], [record name].
-- Replies: for each run its token, the run, the time, its news, how much news that covers, the records, how
--   many tasks are running, and its thread.
-- A repeat: may lease other runs. The first are offered again when their leases have run out.

local stem, most, most_news = take(), tonumber(take()), tonumber(take())
local graphs, record_names = take_list(), take_list()

local function first_readable(graph)
  local inbox, skipped = key('inbox', graph), 0
  while true do
    local first = call('ZRANGEBYSCORE', inbox, '-inf', NOW, 'WITHSCORES', 'LIMIT', skipped, 1)
    if not first[1] then return nil end
    local run, problem = find_run(first[1])
    if run then return run, tonumber(first[2]) end
    if problem == 'newer' then
      skipped = skipped + 1
    elseif problem then
      -- It stays, in case the run is mended.
      call('ZADD', inbox, digits(now + 6 * LEASE), first[1])
    else
      leave_inbox({id = first[1], graph = graph})
    end
  end
end

local function read(run, token)
  local tasks, specs = key('tasks', run.id), key('specs', run.id)
  local stored, news = call('LRANGE', key('news', run.id), 0, most_news - 1), {}
  for _, text in ipairs(stored) do
    local f = split(text)
    local kind, task_id, order = f[1], f[3], f[4]
    if not task_id then
      news[#news + 1] = {kind, f[2]}
    elseif string.match(call('HGET', tasks, task_id) or '', '^%a+\255(%d+)') == order then
      news[#news + 1] = {kind, f[2], call('HGET', specs, task_id), f[5]}
    end
  end
  local records = call('HMGET', key('records', run.id), unpack(record_names))
  local running = call('SCARD', key('running', run.id))
  local thread = run.thread and thread_reply(run.graph, run.thread)
  return {token, run_reply(run), NOW, news, #stored, records, running, thread}
end

-- For each graph that had a run on offer, the first that still is.
local wanted, lines = {}, {}
for _, graph in ipairs(graphs) do wanted[graph] = true end
for _, graph in ipairs(call('SMEMBERS', key('inboxes'))) do
  if wanted[graph] then
    local run, since = first_readable(graph)
    if run then lines[#lines + 1] = {graph = graph, run = run, since = since} end
  end
end

local reply = {}
for place = 1, most do
  local line
  for _, other in ipairs(lines) do
    if other.run and (not line or other.since < line.since) then line = other end
  end
  if not line then break end

  -- `leases` has the latest tokens since the last commit. A turn that outlasts its lease may still commit.
  local run, token = line.run, string.format('%s%02x', stem, place)
  local leases = call('HGET', run.key, 'leases') or ''
  -- A run whose last turn never committed may be what killed its coordinator, so it goes alone.
  if leases ~= '' and place > 1 then break end
  call('HSET', run.key, 'lease', token, 'leases', string.sub(leases .. token, -1024), 'woken', '0')
  call('ZADD', key('inbox', run.graph), digits(now + LEASE), run.id)

  -- A run with a damaged key keeps this lease, which holds it out of the way of the others.
  local readable, leased = pcall(read, run, token)
  if readable then reply[#reply + 1] = leased end
  if leases ~= '' or place == most then break end
  line.run, line.since = first_readable(line.graph)
end

-- The ring that woke this caller may have been for a run that it leaves to others.
for _, line in ipairs(lines) do
  call('DEL', key('bell', line.graph))
  ring_if_ready(line.graph)
end
return reply
