-- Lease runs, of each graph in turn and the oldest first, passing over those that need a newer release.
-- Uses: threads notes
-- Keys: the inboxes and their wake-up lists, each run's, its thread's.
-- Arguments: the stem of the tokens, how many runs at most, how many inbox messages at most, [graph],
--   [record name].
-- Replies: for each run its token, the run, the time, its inbox messages, how many stored messages those
--   cover, the records, how many tasks are running, its thread, whether it is suspect, and its notes.
-- A repeat: may lease other runs. The first are offered again when their leases have run out.

local stem, most, most_messages = take(), tonumber(take()), tonumber(take())
local graphs, record_names = take_list(), take_list()

local KNOWN_KINDS = {}
for kind in string.gmatch(MESSAGE_KINDS, '%S+') do KNOWN_KINDS[kind] = true end

-- A cursor walks one graph's inbox. This moves it to the first run on offer that it has not skipped.
local function seek(cursor)
  local inbox = key('inbox', cursor.graph)
  while true do
    local first = call('ZRANGEBYSCORE', inbox, '-inf', NOW, 'WITHSCORES', 'LIMIT', cursor.skipped, 1)
    cursor.run = nil
    if not first[1] then return end
    local run, problem = find_run(first[1])
    if run then
      cursor.run, cursor.since = run, tonumber(first[2])
      return
    elseif problem == 'newer' then
      cursor.skipped = cursor.skipped + 1
    elseif problem then
      -- A damaged run stays in the inbox, in case it is mended.
      call('ZADD', inbox, digits(now + 6 * LEASE), first[1])
    else
      leave_inbox({id = first[1], graph = cursor.graph})
    end
  end
end

local function read(run, token, suspect, notes)
  local tasks, specs = key('tasks', run.id), key('specs', run.id)
  local stored, messages = call('LRANGE', key('news', run.id), 0, most_messages - 1), {}
  for _, text in ipairs(stored) do
    local f = split(text)
    if not KNOWN_KINDS[f[1]] or #f > 5 then refuse('newer') end
    local kind, task_id, order = f[1], f[3], f[4]
    if not task_id then
      messages[#messages + 1] = {kind, f[2]}
    elseif string.match(call('HGET', tasks, task_id) or '', '^%a+\255(%d+)') == order then
      messages[#messages + 1] = {kind, f[2], call('HGET', specs, task_id), f[5]}
    end
  end
  local records = call('HMGET', key('records', run.id), unpack(record_names))
  local running = call('SCARD', key('running', run.id))
  local thread = run.thread and thread_reply(run.graph, run.thread)
  return {token, run_reply(run), NOW, messages, #stored, records, running, thread or false, suspect and 1 or 0, notes}
end

local wanted, cursors = {}, {}
for _, graph in ipairs(graphs) do wanted[graph] = true end
for _, graph in ipairs(call('SMEMBERS', key('inboxes'))) do
  if wanted[graph] then
    local cursor = {graph = graph, skipped = 0, taken = 0}
    seek(cursor)
    if cursor.run then cursors[#cursors + 1] = cursor end
  end
end

local function goes_before(a, b)
  return a.taken < b.taken or (a.taken == b.taken and a.since < b.since)
end

local reply, count, carried = {}, 0, 0
while true do
  local oldest
  for _, cursor in ipairs(cursors) do
    if cursor.run and (not oldest or goes_before(cursor, oldest)) then oldest = cursor end
  end
  if not oldest then break end

  -- `leases` has the latest tokens since the last commit, because a lease that ran out may still commit.
  local run, token = oldest.run, string.format('%s%02x', stem, count + 1)
  local f = call('HMGET', run.key, 'leases', 'lease', 'notes')
  local leases, ran_out, notes = f[1] or '', f[2], f[3] and notes_in(run, f[3]) or {}
  -- Such a run may be what killed its coordinator, so it goes in no batch.
  local suspect = ran_out or #notes > 0
  if suspect and count > 0 then break end

  local readable, leased = pcall(read, run, token, suspect, notes)
  if not readable and refused_as_newer(leased) then
    oldest.skipped = oldest.skipped + 1
  else
    -- A run with a damaged key is leased too, which holds it out of the way of the others.
    count, oldest.taken = count + 1, oldest.taken + 1
    call('HSET', run.key, 'lease', token, 'leases', string.sub(leases .. token, -1024), 'woken', '0')
    call('ZADD', key('inbox', run.graph), digits(now + LEASE), run.id)
    if readable then reply[#reply + 1], carried = leased, carried + leased[5] end
    if carried >= most_messages then break end -- The batch is a full page.
    if suspect or count == most then break end
  end
  seek(oldest)
end

-- The signal that woke this caller may have been for a run that it leaves to others. A caller that could
-- take nothing passes on no signal, or it would wake itself for ever.
for _, cursor in ipairs(count > 0 and cursors or {}) do
  call('DEL', key('bell', cursor.graph))
  signal_if_ready(cursor.graph)
end
return reply
