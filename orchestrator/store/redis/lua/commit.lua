-- Apply a coordinator's commit, and mark as sent what the windows have room for.
-- Uses: commits
-- Keys: the run's, its thread's, the listings, the inbox, the queues', its tasks' limits'.
-- Arguments: run, its time of creation, its version, lease token, id of this call, messages consumed, status,
--   summary?, suspended, evict?, again?, thread state?, hold thread?, retention?, stranded?, how many
--   arguments were staged, and if none were, the changes as `take_changes` lists them.
-- Replies: the dispatches, or nil if the commit is refused, or 'committing' if the dispatches depend on pages
--   that are still to be applied. The caller then gets them from a repeat.
-- A repeat: changes nothing. It replies with those of its dispatches that are still unclaimed, or with nil
--   if another commit has followed, in which case they are sent again when they are overdue.

local run, created, version = open_committed_run(take()), take(), take()
local commit = {token = take(), call_id = take()}
local consumed, status, summary, suspended = tonumber(take()), take(), take(), take_flag()
commit.evict, commit.again, commit.thread_state = take(), take(), take()
commit.hold_thread, commit.retention = take(), take()
local stranded, staged = take(), tonumber(take())

-- The time of creation tells the run from a deleted one that had the same id.
if not run or run.created ~= created then return false end

if run.version ~= version then
  local last, dispatches = split(call('HGET', run.key, 'last_commit') or ''), {}
  if last[1] ~= commit.call_id then return false end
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
if not string.find(call('HGET', run.key, 'leases') or '', commit.token, 1, true) then return false end

if staged > 0 then
  local staging = key('staging', run.id, commit.call_id)
  if call('LLEN', staging) ~= staged then return false end
  call('RENAME', staging, key('staged', run.id))
end

local thread = run.thread and key('thread', run.graph, run.thread)
local holder = thread and holder_of(run.graph, run.thread)
if thread and commit.hold_thread == '1' and holder ~= run.id then
  if holder or call('HGET', thread, 'last_turn') ~= run.id then
    if call('HGET', run.key, 'lease') == commit.token then offer_run(run, now) end
    return false
  end
  call('HSET', thread, 'turn', run.id, 'updated', NOW)
  holder = run.id
end
if holder ~= run.id then commit.thread_state = false end

upgrade(run, commit.token)
if FINISHED[status] and not FINISHED[run.status] then begin_halt(commit) end
commit.announce = advance(run, status, summary, suspended) and '1'
set_stranded(run, stranded)
if consumed > 0 then call('LTRIM', key('news', run.id), consumed, -1) end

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
