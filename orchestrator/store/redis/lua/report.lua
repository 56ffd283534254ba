-- Write on behalf of an attempt whose claim is current.
-- Uses: log values quotas upgrade
-- Keys: the run's, its thread's values, the task's quotas', the inbox.
-- Arguments: run, task, token, number of this report, news?, final, quiet, [log], [value id, value].
-- Replies: 1, or 0 if the claim is no longer current.
-- A repeat: changes nothing, and replies 1 unless the task has since been fenced off or dropped.

local run, id, token, seq = open_run(take()), take(), take(), tonumber(take())
local news, final, quiet = take(), take_flag(), take_flag()

local task = run and find_task(run, id)
if not task or task.token ~= token then return 0 end
if seq <= task.reports then return 1 end
if task.state ~= 'running' then return 0 end

refuse_if_full(run)
-- Redis has lost a report that it acknowledged, so the attempt's stream has a hole. A process that ends an
-- attempt for another numbers its report from 2^30.
if seq > task.reports + 1 and seq < 2 ^ 30 then
  fence(run, task, 'lost')
  reopen_quotas()
  return 0
end
task.reports = seq
local last_of_group = final and make_done(run, task)
save_task(run, task)
upgrade(run)
append_log(run, task.worker, take_list())
take_values(run)

if news then add_news(run, 'text', news, task) end
if run.frozen or (news and not quiet) or (last_of_group and call('EXISTS', key('news', run.id)) == 1) then
  wake(run)
end
reopen_quotas()
return 1
