-- Lease runs, of each graph in turn and the oldest first, passing over those that need a newer release.
-- Uses: threads notes inline values
-- Keys: the inboxes and their wake-up lists, each run's, its thread's.
-- Arguments: the stem of the tokens, how many runs at most, how many inbox messages at most, [graph],
--   [record name].
-- Replies: for each run its token, the run, the time, its inbox messages, how many stored messages those
--   cover, the records, how many tasks are running, its thread, whether it is suspect, its notes, and the
--   id, text and base of the patch that its inline task wrote.
-- A repeat: may lease other runs. The first are offered again when their leases have run out.

local stem, most, most_messages = take(), tonumber(take()), tonumber(take())
local graphs, record_names = take_list(), take_list()

local function is_known(kind) return string.find(' ' .. MESSAGE_KINDS .. ' ', ' ' .. kind .. ' ', 1, true) end

-- A cursor walks one graph's inbox. This moves it to the next run on offer, which is `cursor.id` if there is
-- one. The runs that it has passed are no longer on offer, apart from those that it counts as skipped.
local function step(cursor)
  cursor.at = cursor.at + 2
  if cursor.at > 2 * (most + 1) then
    local inbox, offset = key('inbox', cursor.graph), digits(cursor.skipped)
    cursor.page = call('ZRANGEBYSCORE', inbox, '-inf', NOW, 'WITHSCORES', 'LIMIT', offset, digits(most + 1))
    cursor.at = 1
  end
  cursor.id, cursor.since = cursor.page[cursor.at], tonumber(cursor.page[cursor.at + 1] or '')
end

local function read(run, token, suspect, notes)
  local messages, values, running, inline = {}, {}, 0, inline_task(run)
  if not inline then
    running = call('SCARD', key('running', run.id))
  elseif inline.state == 'running' then
    running = 1
  elseif inline.message then
    messages[1] = {'text', inline.message, run.spec, inline.token}
    local patch = inline.patch and call('HGET', values_key(run, inline.patch), inline.patch)
    if patch then values = {inline.patch, unpack(split(patch), 1, 2)} end
  end

  local room = most_messages - #messages
  local stored = room > 0 and call('LRANGE', key('news', run.id), '0', digits(room - 1)) or {}
  local covered = #messages + #stored
  for _, text in ipairs(stored) do
    local f = split(text)
    if not is_known(f[1] or '') or #f > 5 then refuse('newer') end
    local kind, task_id, order = f[1], f[3], f[4]
    if not task_id then
      messages[#messages + 1] = {kind, f[2]}
    elseif string.match(call('HGET', key('tasks', run.id), task_id) or '', '^%a+\255(%d+)') == order then
      messages[#messages + 1] = {kind, f[2], call('HGET', key('specs', run.id), task_id), f[5]}
    end
  end
  local records = call('HMGET', key('records', run.id), unpack(record_names))
  local thread = run.thread and thread_reply(run.space, run.thread) or false
  return {
    token, run_reply(run), NOW, messages, covered, records, running, thread, suspect and 1 or 0, notes, values,
  }
end

local wanted, cursors = {}, {}
for _, graph in ipairs(graphs) do wanted[graph] = true end
for _, graph in ipairs(call('SMEMBERS', key('inboxes'))) do
  if wanted[graph] then
    local cursor = {graph = graph, at = math.huge, skipped = 0, taken = 0}
    step(cursor)
    if cursor.id then cursors[#cursors + 1] = cursor end
  end
end

local function goes_before(a, b)
  return a.taken < b.taken or (a.taken == b.taken and a.since < b.since)
end

local reply, count, carried = {}, 0, 0
while count < most and carried < most_messages do
  local oldest
  for _, cursor in ipairs(cursors) do
    if cursor.id and (not oldest or goes_before(cursor, oldest)) then oldest = cursor end
  end
  if not oldest then break end

  local run, problem = find_run(oldest.id)
  local notes = run and notes_of(run)
  -- Such a run may be what killed its coordinator, so it goes in no batch.
  local suspect = run and (run.lease ~= '' or #notes > 0)
  if suspect and count > 0 then break end

  if run then
    local token = string.format('%s%02x', stem, count + 1)
    local readable, leased = pcall(read, run, token, suspect, notes)
    if not readable and refused_as_newer(leased) then
      oldest.skipped = oldest.skipped + 1
    else
      -- A run with a damaged key is leased too, which holds it out of the way of the others.
      count, oldest.taken = count + 1, oldest.taken + 1
      call('ZADD', key('inbox', run.graph), digits(now + LEASE), run.id)
      replace_lease(run, token)
      set(run, 'woken', '0')
      if readable then reply[#reply + 1], carried = leased, carried + leased[5] end
    end
  elseif problem == 'newer' then
    oldest.skipped = oldest.skipped + 1
  elseif problem then
    -- A damaged run stays in the inbox, in case it is mended.
    call('ZADD', key('inbox', oldest.graph), digits(now + 6 * LEASE), oldest.id)
  else
    leave_inbox({id = oldest.id, graph = oldest.graph})
  end
  step(oldest)
  if suspect and count > 0 then break end
end

-- The signal that woke this caller may have been for a run that it leaves to others. A caller that could
-- take nothing passes on no signal, or it would wake itself for ever.
for _, cursor in ipairs(count > 0 and cursors or {}) do
  if cursor.id or cursor.skipped > 0 then
    signal_coordinators(cursor.graph)
  else
    call('DEL', key('bell', cursor.graph))
  end
end
return reply
