-- Create a pending run, queue it on its thread and wake it.
-- Uses: values threads listing
-- Keys: the run's, its thread's, the listings, the inbox.
-- Arguments: run, graph, digest, text, thread?, if_busy?, [value id, value].
-- Replies: the verdict and, if that is 'busy', the run that holds the thread.
-- A repeat: changes nothing and replies 'repeated'.

local id, graph, digest, text, thread, if_busy = take(), take(), take(), take(), take(), take()

local existing = open_run(id)
if existing then return {call('HGET', existing.key, 'digest') == digest and 'repeated' or 'conflict'} end
if call('SISMEMBER', key('graphs'), graph) == 0 then return {'unknown_graph'} end

local holder = thread and holder_of(graph, thread)
if holder then
  local paused = redis.pcall('HGET', key('run', holder), 'status') == 'paused'
  if if_busy == 'reject' or (paused and not if_busy) then return {'busy', holder} end
end

-- No two runs have the same time of creation, so that time alone is a place in a listing.
local newest = tonumber(call('ZRANGE', run_index('any'), -1, -1, 'WITHSCORES')[2]) or 0
local created = digits(math.max(now, newest + 1))
call(
  'HSET', key('run', id), 'format', FORMAT, 'graph', graph, 'digest', digest, 'status', 'pending',
  'created', created, 'updated', created, 'version', '0', unpack(thread and {'thread', thread} or {})
)
local run = open_run(id)
list_run(run, 'any')
list_run(run, 'pending')
take_values(run)
add_message(run, 'text', text)

if thread then
  local turns = key('turns', graph, thread)
  if holder and if_busy == 'cancel' then
    message_turn(holder, graph, 'superseded')
    for _, queued in ipairs(call('LRANGE', turns, 0, -1)) do message_turn(queued, graph, 'superseded') end
  end
  call('ZADD', key('threads', graph), 0, thread)
  call('RPUSH', turns, id)
  admit_next(graph, thread)
end
return {'created'}
