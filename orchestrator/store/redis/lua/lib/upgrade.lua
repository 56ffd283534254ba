-- Brings a run or a thread of an older format up to FORMAT, when this release writes to it.
--
-- To change what a format stores, add the work to the step that leads to that format. A new key or hash
-- field needs no work if its absence means its default. Reading upgrades nothing, and an upgrade can be put
-- off, so a script that depends on a step must look at `run.format` and cope with the older layout too.

-- RUN_STEPS[n] rewrites the keys of a run of format n into those of format n + 1.
local RUN_STEPS = {
  -- The keys are the same. Format 2 differs in the JSON records, each of which names its own version.
  [1] = function(run) end,
}

-- The same for a thread. The scripts of format 1 never look at a thread's format, so its keys `thread`,
-- `turns` and `thread-values` must keep their names and meanings for as long as that format is read.
local THREAD_STEPS = {
  [1] = function(space, thread) end,
}

-- A thread is upgraded along with the run that holds it, so no older process is at work on the thread.
local function upgrade_thread(space, thread)
  local hash = key('thread', space, thread)
  local format = tonumber(call('HGET', hash, 'format') or 1)
  if format >= FORMAT then return end
  call('HSET', hash, 'format', FORMAT)
  for from = format, FORMAT - 1 do THREAD_STEPS[from](space, thread) end
end

-- An older process cannot write to an upgraded run, and would lose its work. So the upgrade is put off while
-- any task is claimed, or while a coordinator other than the caller has the lease.
local function upgrade(run, lease_token)
  if run.format == FORMAT or call('EXISTS', key('running', run.id)) == 1 then return end
  if run.lease ~= '' and run.lease ~= lease_token then return end

  for from = run.format, FORMAT - 1 do RUN_STEPS[from](run) end
  set(run, 'format', FORMAT)
  if run.thread and call('HGET', key('thread', run.space, run.thread), 'turn') == run.id then
    upgrade_thread(run.space, run.thread)
  end
end
