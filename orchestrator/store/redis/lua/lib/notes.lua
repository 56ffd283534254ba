-- The notes that leases leave for later ones. The run's field `notes` is a row: the version of the run to
-- which they apply, and then each lease's token and its text. So a commit voids them at no cost.

-- Gives the pairs of token and text.
local function notes_of(run)
  if not run.notes then return {} end
  local f, notes = split(run.notes), {}
  for i = 2, f[1] == run.version and #f or 0, 2 do notes[#notes + 1] = {f[i], f[i + 1]} end
  return notes
end
