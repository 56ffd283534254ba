-- Apply a coordinator's commit, and mark as sent what the windows have room for.
-- Uses: commits
-- Keys: the run's, its thread's, the listings, the inbox, the queues', its tasks' limits'.
-- Arguments: run, its time of creation, its version, lease token, id of this call, messages consumed, status,
--   summary?, suspended, evict?, again?, thread state?, hold thread?, retention?, join thread?, stranded?,
--   whether it is plain (see `is_plain` in wire.py), how many arguments were staged, and if none were, the
--   changes as `take_changes` lists them.
-- Replies: the dispatches, or nil if the commit is refused, or 'committing' if the dispatches depend on pages
--   that are still to be applied. The caller then gets them from a repeat.
-- A repeat: changes nothing. It replies with those of its dispatches that are still unclaimed, or with nil
--   if another commit has followed, in which case they are sent again when they are overdue.

local run, created, version = open_committed_run(take()), take(), take()
local token, call_id, consumed, status, summary, suspended = take(), take(), take(), take(), take(), take_flag()
local evicts, again, thread_state, hold_thread, retention = take(), take(), take(), take(), take()
local joins, stranded, plain, staged = take(), take(), take_flag(), tonumber(take())

-- The time of creation tells the run from a deleted one that had the same id.
if not run or run.created ~= created then return false end

-- Whether the commit consumes the result of an inline task, and drops that task alone.
local ends_inline = has_final_report(run) and consumed ~= '0' and staged == 0
  and ARGV[taken + 1] == '1' and is_inline(run, ARGV[taken + 2])

-- One plain step follows another, which needs only a part of what a commit can do.
if plain and ends_inline and consumed == '1' and run.version == version and run.lease == token
  and not run.stranded then
  local holds_thread = thread_state and run.thread and holder_of(run.space, run.thread) == run.id
  taken = taken + 3 -- The task to drop, and the number to start.
  local sent = start_inline(run, call_id, take(), take(), take())
  next_version(run, summary)
  take_contents(run)
  if holds_thread then set_thread_state(run, thread_state) end
  end_leases(run, false)
  return {sent}
end

if run.version ~= version then
  local inline, dispatches = inline_task(run), {}
  if inline and inline.call_id ~= call_id then return false end
  move_to_indexes(run)
  local last = split(run.last_commit or call('HGET', run.key, 'last_commit') or '')
  if last[1] ~= call_id then return false end
  for i = 2, #last do
    local task = find_task(run, last[i])
    if task.state == 'sent' then
      local sent_at = digits(tonumber(call('ZSCORE', key('sent', task.queue), task.ref)))
      dispatches[#dispatches + 1] = dispatch_reply(run, task, sent_at)
    end
  end
  return dispatches
end

-- If Redis has lost this lease, in a restart or a failover, it may also have lost inbox messages that the
-- planner has read.
if not can_commit(run, token) then return false end

local commit = {
  token = token, call_id = call_id, evict = evicts, again = again, thread_state = thread_state,
  hold_thread = hold_thread, retention = retention, join_thread = joins, plain = plain,
}

if staged > 0 then
  local staging = key('staging', run.id, commit.call_id)
  if call('LLEN', staging) ~= staged then return false end
  call('RENAME', staging, key('staged', run.id))
end

local thread = run.thread and key('thread', run.space, run.thread)
local holder = thread and holder_of(run.space, run.thread)
if thread and commit.hold_thread == '1' and holder ~= run.id then
  if holder or call('HGET', thread, 'last_turn') ~= run.id then
    if run.lease == commit.token then offer_run(run, now) end
    return false
  end
  call('HSET', thread, 'turn', run.id, 'updated', NOW)
  holder = run.id
end
if holder ~= run.id then commit.thread_state = false end

if staged == 0 then refuse_if_full() end
if ends_inline then clear_inline(run) else move_to_indexes(run) end
upgrade(run, commit.token)
if FINISHED[status] and not FINISHED[run.status] then begin_halt(commit) end
commit.announce = advance(run, status, summary, suspended) and '1'
set_stranded(run, stranded)
local listed = consumed - (ends_inline and 1 or 0)
if listed > 0 then call('LTRIM', key('news', run.id), listed, '-1') end

if staged > 0 then
  call('PERSIST', key('staged', run.id))
  commit.staged = '1'
else
  take_changes(run, commit)
end

local dispatches = carry_on(run, commit)
if dispatches then return dispatches end
notify_sweepers(now)
return FINISHED[status] and {} or 'committing'
