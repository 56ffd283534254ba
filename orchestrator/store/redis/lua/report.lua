-- Write on behalf of an attempt whose claim is current.
-- Uses: log values limits upgrade inline
-- Keys: the run's, its thread's values, the task's limits', the inbox.
-- Arguments: run, task, token, number of this report, inbox message?, final, quiet, [log],
--   [value id, value].
-- Replies: 1, or 0 if the claim is no longer current.
-- A repeat: changes nothing, and replies 1 unless the task has since been fenced off or dropped.

local run, id, token, seq = open_committed_run(take()), take(), take(), tonumber(take())
local message, final, quiet = take(), take_flag(), take_flag()
if not run then return 0 end

-- The next report of an inline task, with chunks or with a result that no other message is ahead of.
local claim = is_inline(run, id) and not has_final_report(run) and split(run.claim)
if claim and claim[2] == token and seq == (tonumber(run.report) or 0) + 1 and final == (message ~= false)
  and not (final and call('EXISTS', key('news', run.id)) == 1) then
  append_log(run, claim[3], take_list())
  local patch = take_values(run)
  call('HSET', run.key, 'report', digits(seq) .. (final and GAP .. (patch or NONE) .. GAP .. message or ''))
  if final then wake(run) end
  return 1
end

if is_inline(run, id) then move_to_indexes(run) end
local task = find_task(run, id)
if not task or task.token ~= token then return 0 end
if seq <= task.reports then return 1 end
if task.state ~= 'running' then return 0 end

refuse_if_full()
-- Redis has lost a report that it acknowledged, so the attempt's stream has a hole. A process that ends an
-- attempt for another numbers its report from TAKEOVER_SEQ.
if seq > task.reports + 1 and seq < TAKEOVER_SEQ then
  fence(run, task, 'lost')
  reopen_limits()
  return 0
end
task.reports = seq
local last_of_group = final and make_done(run, task)
save_task(run, task)
upgrade(run)
append_log(run, task.worker, take_list())
take_values(run)

if message then store_message(run, 'text', message, task) end
-- Even a quiet result wakes a run that has had no commit for a while, so that its counts of items keep up.
local must_wake = run.suspended or (message and (not quiet or now - run.updated >= LEASE * QUIET_LEASES))
if must_wake or (last_of_group and call('EXISTS', key('news', run.id)) == 1) then wake(run) end
reopen_limits()
return 1
