-- Set or remove the note of a lease that can still commit. Works when Redis is full.
-- Uses: inbox notes
-- Keys: the run's hash.
-- Arguments: run, token, text?.
-- Replies: nothing.
-- A repeat: changes nothing.

local run, token, text = open_run(take()), take(), take()
if not run or not can_commit(run, token) then return end

local fields = {run.version}
local function add(of, note) fields[#fields + 1], fields[#fields + 2] = of, note end
for _, note in ipairs(notes_of(run)) do
  if note[1] ~= token then add(note[1], note[2]) end
end
if text then add(token, text) end
go_on_if_full()
set(run, 'notes', #fields > 1 and row(fields))
