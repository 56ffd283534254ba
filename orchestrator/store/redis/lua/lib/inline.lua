-- The short way for a plain step: one task, which is over long before a lease could run out.
-- Uses: tasks
--
-- Such a task is *inline*: it is in these fields of its run's hash, and in no index.
--
--   task    the id of the call that committed it, its own id, and its definition; or '' if the run has none
--   spec    its spec
--   claim   '' while it is sent, and then its deadline, token and worker
--   report  '' or the number of its last report. The final one adds the id of its patch? and its message.
--
-- A run with an inline task has no other task, and has had no commit since the one that sent it. The task's
-- message is the run's first. `claim`, `report` and `commit` begin with the cases that keep all that true. In
-- any other case they call `move_to_indexes`, as `cancel` does, so no other writer meets an inline task.
--
-- The sorted set `inline` has the run at or before the task's deadline. The entry stays for the run's later
-- steps, so they write to no index. A sweep moves the task to the indexes if it is late.

local function watch_inline(run, deadline) call('ZADD', key('inline'), 'LT', deadline, run.id) end

-- Sends a task in place of any that was inline. Gives its dispatch. A full Redis refuses its first write.
local function start_inline(run, call_id, id, spec, definition)
  watch_inline(run, digits(now + LEASE))
  set(run, 'task', call_id .. GAP .. id .. GAP .. definition)
  set(run, 'spec', spec)
  set(run, 'claim', '')
  set(run, 'report', '')
  local f = split(definition)
  return {run.id, id, run.graph, f[2], f[3], f[1], NOW, f[6] == '1' and 1 or 0, run.priority}
end

local function is_inline(run, id)
  local at = string.find(run.task, GAP, 1, true)
  return at and string.sub(run.task, at + 1, at + #id + 1) == id .. GAP
end

local function has_final_report(run) return string.find(run.report, GAP, 1, true) ~= nil end

-- Gives the task as `find_task` would, apart from its definition, or nil.
local function inline_task(run)
  if run.task == '' then return nil end
  local call_id, id, definition = string.match(run.task, '^(%w*)\255([^\255]*)\255(.*)')
  local claim, report = split(run.claim), split(run.report)
  if not id or #claim == 2 or #report == 2 then refuse('damaged') end
  if #claim > 3 or #report > 3 then refuse('newer') end
  return {
    id = id, call_id = call_id, definition = definition, order = run.started,
    state = report[3] and 'done' or claim[2] and 'running' or 'sent',
    deadline = claim[2] and claim[1] or digits(run.updated + LEASE), token = claim[2] or false,
    worker = claim[3] or false, reports = tonumber(report[1]) or 0, patch = report[2], message = report[3],
  }
end

-- Begins or renews a claim, as the last thing that a script does to the run. A full Redis refuses it.
local function claim_inline(run, token, worker)
  local deadline = digits(now + LEASE)
  watch_inline(run, deadline)
  call('HSET', run.key, 'claim', deadline .. GAP .. token .. GAP .. worker)
end

local function clear_inline(run)
  for _, field in ipairs{'task', 'spec', 'claim', 'report'} do set(run, field, '') end
end

-- Makes the run's inline task, if it has one, an ordinary task. A full Redis refuses its first write.
local function move_to_indexes(run)
  local task = inline_task(run)
  if not task then return end
  with_definition(task, task.definition)
  task.ref, task.parked, task.resends = run.id .. GAP .. task.id, false, 0
  save_task(run, task)
  call('HSET', key('specs', run.id), task.id, run.spec)
  clear_inline(run)
  set(run, 'last_commit', task.call_id .. GAP .. task.id)
  if task.state == 'done' then
    return call('LPUSH', key('news', run.id), message_row('text', task.message, task))
  end
  if task.group then add_to_count(key('groups', run.id), task.group, 1) end
  if task.state == 'sent' then return index_as_sent(run, task, run.updated, task.deadline) end
  index_as_running(run, task, task.deadline)
end
