-- Creates a pending run, queues it on its thread and wakes it.
-- Uses: values threads listing

-- Reads these arguments: run, graph, digest, text, thread?, if_busy?, delayed, priority?, attributes?, [tag],
-- [value id, value]. Gives the verdict and, if that is 'busy', the run that holds the thread.
local function take_submission()
  local id, graph, digest, text, thread, if_busy = take(), take(), take(), take(), take(), take()
  local delayed, priority, attributes, tags = take_flag(), take(), take(), take_list()
  local values_at = taken
  taken = taken + 1 + 2 * tonumber(ARGV[taken + 1])

  local existing = open_run(id)
  if existing then return {call('HGET', existing.key, 'digest') == digest and 'repeated' or 'conflict'} end
  if call('SISMEMBER', key('graphs'), graph) == 0 then return {'unknown_graph'} end

  local holder = thread and holder_of(prefix_of(id) .. graph, thread)
  if holder and not delayed then
    local paused = redis.pcall('HGET', key('run', holder), 'status') == 'paused'
    if if_busy == 'reject' or (paused and not if_busy) then return {'busy', holder} end
  end

  -- No two runs have the same time of creation, so that time alone is a place in a listing.
  local newest = tonumber(call('ZRANGE', run_index('any'), -1, -1, 'WITHSCORES')[2]) or 0
  local created = digits(math.max(now, newest + 1))
  local fields = {
    'format', FORMAT, 'graph', graph, 'digest', digest, 'status', 'pending', 'created', created,
    'updated', created, 'version', '0',
  }
  local optional = {thread = thread, priority = priority, attributes = attributes, tags = tags[1] and row(tags)}
  for name, value in pairs(optional) do
    if value then fields[#fields + 1], fields[#fields + 2] = name, value end
  end
  call('HSET', key('run', id), unpack(fields))
  local run = open_run(id)
  list_run(run, 'any')
  list_run(run, 'pending')
  for _, tag in ipairs(tags) do call('ZADD', key('tag-runs', tag), created, id) end
  taken = values_at
  take_values(run)
  add_message(run, 'text', text)

  if thread then
    call('ZADD', key('threads', run.space), 0, thread)
    if delayed then admit_next(run.space, thread) else join_thread(run, if_busy) end
  end
  return {'created'}
end

-- The same for a run in an outbox, which must not end its script halfway. False if the run is left out.
local function take_outgoing()
  local readable, admission = pcall(take_submission)
  return readable and admission[1] == 'created'
end
