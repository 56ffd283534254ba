-- Write or delete entries of a table. Deleting works when Redis is full.
-- Uses: tables inline
-- Keys: the table's, `tables`, `entry-expiry`, the claim's run's.
-- Arguments: table, time to live?, whether to leave those that exist, the claim's run?, task? and token?,
--   [key, expected text?], [key, text?].
-- Replies: 1, or 0 if the claim is not current or a text is not as expected.
-- A repeat: writes them again, if the texts are still as expected.

local name, ttl, if_absent, run_id, task_id, token = take(), take(), take_flag(), take(), take(), take()

if run_id then
  local run = open_committed_run(run_id)
  local task = run and (is_inline(run, task_id) and inline_task(run) or find_task(run, task_id))
  if not task or task.state ~= 'running' or task.token ~= token then return 0 end
end

for _ = 1, tonumber(take()) do
  local id, text = take(), take()
  if (find_entry(name, id) or false) ~= (text or false) then return 0 end
end

local expires = ttl and digits(now + tonumber(ttl))
for _ = 1, tonumber(take()) do
  local id, text = take(), take()
  if not text then
    delete_entry(name, id)
  elseif not (if_absent and find_entry(name, id)) then
    local entry = key('entry', name, id)
    call('HSET', entry, 'text', text)
    if call('ZADD', key('table', name), 0, id) == 1 then call('SADD', key('tables'), name) end
    if expires then
      call('HSET', entry, 'expires', expires)
      call('ZADD', key('entry-expiry'), expires, row{name, id})
    elseif call('HDEL', entry, 'expires') == 1 then
      call('ZREM', key('entry-expiry'), row{name, id})
    end
  end
end
return 1
