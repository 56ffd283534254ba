-- An entry's stream id is its number and its time, which Redis stores as two small differences. Its fields are the
-- worker and the text, and readers go by their places, not their names.

-- Gives the log's new length, unless there is nothing to append.
local function append_log(run, worker, texts)
  if #texts == 0 then return end
  local log = key('log', run.id)
  local length = call('XLEN', log)
  for i, text in ipairs(texts) do
    call('XADD', log, digits(length + i) .. '-' .. NOW, 'w', worker or '', 't', text)
  end
  local head = digits(length + 1) .. GAP .. NOW .. GAP .. (worker or '')
  publish('log', run.id, head .. GAP .. table.concat(texts, GAP))
  return length + #texts
end
