-- Mark as sent again a page of a queue's tasks that are overdue for a claim. A suspended run's go back to
-- waiting. Refused when Redis is full, because the messages could be neither sent nor claimed.
-- Uses: limits
-- Keys: the queue's, its runs' tasks.
-- Arguments: queue, sent before?, whether to lengthen the wait before the next re-send, how many tasks
--   earlier pages passed over.
-- Replies: the dispatches, and that number for the next page, or nil after the last.
-- A repeat: leaves out the tasks of the first reply, until they are overdue again.

local queue, sent_before, back_off, passed = take(), take(), take_flag(), tonumber(take())
local sent, overdue = key('sent', queue), key('overdue', queue)

-- Behind a deep backlog many tasks are overdue, but few are older than the queue's next message.
local refs = sent_before and call('ZRANGEBYSCORE', sent, '-inf', '(' .. sent_before, 'LIMIT', passed, PAGE)
  or call('ZRANGEBYSCORE', overdue, '-inf', NOW, 'LIMIT', passed, PAGE)

refuse_if_full()

local dispatches = {}
for _, ref in ipairs(refs) do
  if tonumber(call('ZSCORE', overdue, ref) or 0) <= now then
    local ids = split(ref)
    local run, problem = find_run(ids[1])
    local readable, task = pcall(find_task, run, ids[2])
    local newer = problem == 'newer' or #ids > 2 or (not readable and refused_as_newer(task))
    if readable and task and not newer then
      unindex(run, task)
      if run.suspended then
        withdraw_from_limits(task)
        make_waiting(run, task)
      else
        task.resends = back_off and task.resends + 1 or 0
        make_sent(run, task)
        dispatches[#dispatches + 1] = dispatch_reply(run, task, NOW)
      end
    elseif not newer then
      call('ZREM', sent, ref)
      call('ZREM', overdue, ref)
    else
      passed = passed + 1
    end
  else
    passed = passed + 1
  end
end
if call('EXISTS', sent) == 0 then call('SREM', key('queues'), queue) end
reopen_limits()
return {dispatches, #refs == PAGE and passed}
