-- The steps of a commit, which `commit` and `cancel` begin.
-- Uses: log values limits threads listing inline submission
--
-- Nearly every commit fits in one script. One that does not is decided by its first script, and leaves the
-- run `committing`. Its remaining pages are then applied by whoever next needs the run, or else by a sweep.
-- Until the last page the run cannot be leased, and `open_committed_run` refuses it. So the commit is atomic
-- to those who look, and does not depend on the process that began it.
--
-- These fields of the table `commit` last from page to page.
local COMMIT_FIELDS = {
  'call_id', 'staged', 'evict', 'tasks_cursor', 'timers_cursor', 'retention', 'thread_state', 'hold_thread',
  'again', 'announce', 'join_thread',
}

local NEVER = digits(now + 100 * 365 * 24 * 3600 * 1000000)

local function list_if_asking(run)
  if not FINISHED[run.status] and call('EXISTS', key('questions', run.id)) == 1 then
    call('ZADD', key('asking'), 0, run.id)
  else
    call('ZREM', key('asking'), run.id)
  end
end

local function next_version(run, summary)
  set(run, 'version', digits(run.version + 1))
  if now > tonumber(run.updated) then set(run, 'updated', NOW) end
  if summary then set(run, 'summary', summary) end
end

-- Gives the run its next version. True if the status changed.
local function advance(run, status, summary, suspended)
  next_version(run, summary)
  set(run, 'frozen', suspended and '1' or '0')
  run.suspended = suspended
  if status == run.status then return false end
  unlist_run(run, run.status)
  list_run(run, status)
  set(run, 'status', status)
  list_if_asking(run)
  save_runs() -- A damaged key may yet end this script, and must not keep a run from ending and being deleted.
  return true
end

-- Applies one list of arguments to a hash. Gives how many fields were set or deleted.
local function take_fields(hash)
  local count = tonumber(take())
  for _ = 1, count do
    local name, text = take(), take()
    if text then call('HSET', hash, name, text) else call('HDEL', hash, name) end
  end
  return count
end

local function drop(run, id)
  local task = find_task(run, id)
  if not task then return end
  if task.state ~= 'done' then fence(run, task) end
  call('HDEL', key('tasks', run.id), id)
  call('HDEL', key('specs', run.id), id)
end

local function start(run, id, spec, definition, order)
  drop(run, id)
  local task = with_definition({
    id = id, ref = run.id .. GAP .. id, order = digits(order), token = false, worker = false,
    parked = false, reports = 0, resends = 0,
  }, definition)
  call('HSET', key('specs', run.id), id, spec)
  if task.group then add_to_count(key('groups', run.id), task.group, 1) end
  if task.queue then make_waiting(run, task) else make_sent(run, task) end
end

local function amend(run, id, spec)
  local task = find_task(run, id)
  if not task or call('HGET', key('specs', run.id), id) == spec then return end
  call('HSET', key('specs', run.id), id, spec)
  if task.state == 'running' and task.queue and run.format < FORMAT then
    -- The worker may be of an older release, which would fail the task on reading the new spec.
    fence(run, task, 'evicted')
  elseif task.state == 'running' then
    publish('claims', task.worker, row{task.token, 'amended'})
  end
end

-- Applies these arguments: [record, text?], [history], [value id, value], [log].
local function take_contents(run)
  take_fields(key('records', run.id))
  for _ = 1, tonumber(take()) do call('RPUSH', key('history', run.id), take()) end
  take_values(run)
  append_log(run, false, take_list())
end

-- Applies these arguments: [task to drop], [task to start, spec, definition], those of `take_contents`,
-- [task to amend, spec], [interrupt, text?], [request, reply], [timer, delay?, text],
-- [request?, refusal?, the arguments of `take_submission`].
local function take_changes(run, commit)
  for _, id in ipairs(take_list()) do drop(run, id) end
  local starts, order = tonumber(take()), tonumber(run.started or 0)
  if starts > 0 then set(run, 'started', tostring(order + starts)) end
  if commit.plain and run.format == FORMAT and call('EXISTS', key('tasks', run.id)) == 0 then
    commit.inline = start_inline(run, commit.call_id, take(), take(), take())
  else
    for i = 1, starts do start(run, take(), take(), take(), order + i) end
  end
  take_contents(run)
  for _ = 1, tonumber(take()) do amend(run, take(), take()) end

  if take_fields(key('questions', run.id)) > 0 then list_if_asking(run) end
  if take_fields(key('replies', run.id)) > 0 then commit.announce = '1' end
  local timers = tonumber(take())
  for _ = 1, timers do
    local name, delay, text = take(), take(), take()
    if delay then
      call('HSET', key('timers', run.id), name, text)
      schedule(row{'timer', run.id, name}, now + tonumber(delay))
    else
      drop_timer(run, name)
    end
  end
  for _ = 1, tonumber(take()) do
    local request, refusal = take(), take()
    if not take_outgoing() and request then call('HSET', key('replies', run.id), request, refusal) end
  end

  if FINISHED[run.status] and timers + starts > 0 then begin_halt(commit) end
end

-- Applies the first page of changes in `staged`, where each page follows its length. True if more are left.
local function apply_staged(run, commit)
  local staged = key('staged', run.id)
  local length = tonumber(call('LPOP', staged))
  for _, argument in ipairs(call('LRANGE', staged, 0, length - 1)) do ARGV[#ARGV + 1] = argument end
  call('LTRIM', staged, length, -1)
  take_changes(run, commit)
  return call('EXISTS', staged) == 1
end

-- Ends the claims of a page of running tasks. True if more may be left.
local function evict(run)
  local running = call('SRANDMEMBER', key('running', run.id), PAGE)
  for i, id in ipairs(running) do running[i] = find_task(run, id) end
  table.sort(running, function(a, b) return tonumber(a.order) < tonumber(b.order) end)
  for _, task in ipairs(running) do fence(run, task, 'evicted') end
  return #running == PAGE
end

-- Marks as sent what the windows have room for. Gives the dispatches.
local function dispatch(run, commit)
  if commit.inline then return {commit.inline} end
  call('ZREM', key('inline'), run.id)
  local dispatches, last_commit = {}, {commit.call_id}
  local lanes = run.suspended and {} or call('SMEMBERS', key('lanes', run.id))
  table.sort(lanes)
  for _, lane in ipairs(lanes) do
    local sent = lane ~= '' and tonumber(call('HGET', key('window', run.id), string.sub(lane, 2)) or 0)
    local room = sent and WINDOW - sent or PAGE
    local ids = room > 0 and call('ZRANGE', key('lane', run.id, lane), 0, room - 1) or {}
    for _, id in ipairs(ids) do
      local task = find_task(run, id)
      unindex(run, task)
      make_sent(run, task)
      if task.queue then
        dispatches[#dispatches + 1] = dispatch_reply(run, task, NOW)
        last_commit[#last_commit + 1] = id
      end
    end
    if not sent and #ids == PAGE and call('EXISTS', key('lane', run.id, lane)) == 1 then
      commit.again = '1'
    end
  end
  set(run, 'last_commit', row(last_commit))
  return dispatches
end

-- After a commit no earlier lease can commit, and the run stays on offer only if there is more to do.
local function end_leases(run, again)
  set(run, 'lease', '')
  set(run, 'leases', '')
  if again or run.woken == '1' or call('EXISTS', key('news', run.id)) == 1 then
    offer_run(run, now)
  else
    leave_inbox(run)
  end
end

local function complete(run, commit)
  upgrade(run, commit.token) -- This commit may have ended the last claim that put the upgrade off.
  reopen_limits()
  local dispatches = dispatch(run, commit)

  if commit.retention then
    call('ZADD', key('expiry'), digits(now + tonumber(commit.retention)), run.id)
  else
    call('ZREM', key('expiry'), run.id)
  end
  if commit.thread_state then set_thread_state(run, commit.thread_state) end
  if run.thread and commit.hold_thread == '0' then leave_thread(run) end
  -- A run with two places would be admitted again as it left the first, and then hold the thread for ever.
  if run.thread and commit.join_thread and not has_place(run) then
    join_thread(run, commit.join_thread)
  end

  end_leases(run, commit.again)
  if commit.announce then publish('run', run.id, '') end
  return dispatches
end

local function leave_for_next_page(run, commit)
  local fields = {}
  for i, name in ipairs(COMMIT_FIELDS) do fields[i] = commit[name] or false end
  set(run, 'committing', '1')
  set(run, 'commit', row(fields))
  replace_lease(run, '')
  call('ZADD', key('inbox', run.graph), NEVER, run.id)
  call('SADD', key('inboxes'), run.graph)
  call('ZREM', key('expiry'), run.id)
  call('ZADD', key('committing'), NOW, run.id)
  reopen_limits()
end

-- Takes a commit as far as this script can. Gives the dispatches if that completes it, or else nil.
local function carry_on(run, commit)
  if not commit.staged and commit.evict then commit.evict = evict(run) and '1' end
  if commit.staged or commit.evict or halt(run, commit) then return leave_for_next_page(run, commit) end
  return complete(run, commit)
end

-- Applies the next page of a run that is `committing`. True if more are left. Works when Redis is full.
local function apply_next_page(run)
  local commit, fields = {}, split(run.commit or call('HGET', run.key, 'commit'))
  if #fields > #COMMIT_FIELDS then refuse('newer') end
  for i, name in ipairs(COMMIT_FIELDS) do commit[name] = fields[i] end
  call('ZREM', key('committing'), run.id)
  if commit.staged then
    commit.staged = apply_staged(run, commit) and '1'
    leave_for_next_page(run, commit)
    return true
  end
  if not carry_on(run, commit) then return true end
  set(run, 'committing', false)
  set(run, 'commit', false)
  return false
end
