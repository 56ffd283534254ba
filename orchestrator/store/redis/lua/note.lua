-- Set or remove the note of a lease that can still commit. Works when Redis is full.
-- Uses: notes
-- Keys: the run's hash.
-- Arguments: run, token, text?.
-- Replies: nothing.
-- A repeat: changes nothing.

local run, token, text = open_run(take()), take(), take()
local f = run and call('HMGET', run.key, 'leases', 'notes') or {}
if not string.find(f[1] or '', token, 1, true) then return end

local fields = {run.version}
local function add(of, note) fields[#fields + 1], fields[#fields + 2] = of, note end
for _, note in ipairs(notes_in(run, f[2])) do
  if note[1] ~= token then add(note[1], note[2]) end
end
if text then add(token, text) end
call('HDEL', run.key, 'notes')
if #fields > 1 then call('HSET', run.key, 'notes', row(fields)) end
