-- Lease the run that has been on offer for longest.
-- Uses: threads
-- Keys: the inboxes and their bells, the run's, its thread's.
-- Arguments: token, how much news at most, [graph], [record name].
-- Replies: nil, or the run, the time, its news, how much news that covers, the records, how many tasks
--   are running, and its thread.
-- A repeat: may lease another run. The first is offered again when its lease has run out.

local token, most_news, graphs, record_names = take(), tonumber(take()), take_list(), take_list()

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

local wanted, ready, run, since = {}, {}, nil, nil
for _, graph in ipairs(graphs) do wanted[graph] = true end
for _, graph in ipairs(call('SMEMBERS', key('inboxes'))) do
  if wanted[graph] then
    local first, time = first_readable(graph)
    if first then ready[#ready + 1] = graph end
    if first and (not run or time < since) then run, since = first, time end
  end
end
if not run then return false end

-- `leases` has the latest tokens since the last commit. A turn that outlasts its lease may still commit.
local leases = string.sub((call('HGET', run.key, 'leases') or '') .. token, -1024)
call('HSET', run.key, 'lease', token, 'leases', leases, 'woken', '0')
call('ZADD', key('inbox', run.graph), digits(now + LEASE), run.id)
-- The ring that woke this caller may have been for a run that it leaves to others.
call('DEL', key('bell', run.graph))
for _, graph in ipairs(ready) do ring_if_ready(graph) end

local function read()
  local tasks, specs = key('tasks', run.id), key('specs', run.id)
  local stored, news, records = call('LRANGE', key('news', run.id), 0, most_news - 1), {}, {}
  for _, text in ipairs(stored) do
    local f = split(text)
    local kind, task_id, order = f[1], f[3], f[4]
    if not task_id then
      news[#news + 1] = {kind, f[2]}
    elseif string.match(call('HGET', tasks, task_id) or '', '^%a+\255(%d+)') == order then
      news[#news + 1] = {kind, f[2], call('HGET', specs, task_id), f[5]}
    end
  end
  for i, name in ipairs(record_names) do records[i] = call('HGET', key('records', run.id), name) end
  local running = call('SCARD', key('running', run.id))
  local thread = run.thread and thread_reply(run.graph, run.thread)
  return {run_reply(run), NOW, news, #stored, records, running, thread}
end

-- A run with a damaged key keeps this lease, which holds it out of the way of the others.
local readable, reply = pcall(read)
return readable and reply
