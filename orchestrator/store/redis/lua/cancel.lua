-- End a run as cancelled, without a coordinator. Works when Redis is full.
-- Uses: commits
-- Keys: those of `commit`.
-- Arguments: run, its time of creation, its version, summary, log entry, inbox message, retention?.
-- Replies: 1, or 0 if the run is over or has changed.
-- A repeat: changes nothing and replies 0.

local run, created, version = open_committed_run(take()), take(), take()
if not run or run.created ~= created or run.version ~= version or FINISHED[run.status] then return 0 end
if run.thread then check_thread(run.space, run.thread) end

go_on_if_full()
set(run, 'lease', '')
advance(run, 'cancelled', take(), false)
set_stranded(run, false)
move_to_indexes(run)
append_log(run, false, {take()})
store_message(run, 'text', take())

local commit = {call_id = '', retention = take(), announce = '1'}
begin_halt(commit)
if not carry_on(run, commit) then notify_sweepers(now) end
return 1
