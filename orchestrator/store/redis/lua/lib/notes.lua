-- The notes that leases leave for later ones. The run's field `notes` is a row: the version of the run to
-- which they apply, and then each lease's token and its text. So a commit voids them at no cost.

-- Gives the pairs of token and text.
local function notes_in(run, field)
  local f, notes = split(field or ''), {}
  for i = 2, f[1] == run.version and #f or 0, 2 do notes[#notes + 1] = {f[i], f[i + 1]} end
  return notes
end
