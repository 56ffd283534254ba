-- What every script may use: arguments, the clock, rows, key names and the run's own hash.
--
-- The first four arguments are always the key prefix, the channel prefix, the length of a lease and the
-- window. Headers list the rest. `name?` may be NONE, and `[a, b]` is a count followed by that many groups.
-- Times are microseconds on Redis's clock. Keys are built here and not passed as KEYS, because most are
-- only known once a record has been read. The one key in KEYS only names their hash slot.
--
-- A full Redis refuses a script at its first write, if that write can add data, and never later. So a
-- script that must be refused starts with such a write, and one that must go through starts with a removal.
--
-- At its top level, a file in this folder has only `local` definitions. scripts.py says where they end up.

local call = redis.call
local PREFIX, CHANNELS, LEASE, WINDOW = ARGV[1], ARGV[2], tonumber(ARGV[3]), tonumber(ARGV[4])

-- Neither byte occurs in UTF-8, so no text needs escaping.
local GAP, NONE = '\255', '\254'

local clock = call('TIME')
local now = tonumber(clock[1]) * 1000000 + tonumber(clock[2])

-- Lua's own conversion keeps only 14 digits, and is slow. `%d` takes only 32 bits on some machines.
local function digits(number)
  if number < 1e9 then return string.format('%d', number) end
  local low = number % 1e9
  return string.format('%d%09d', (number - low) / 1e9, low)
end

local NOW = digits(now)

local taken = 4
local function take()
  taken = taken + 1
  return ARGV[taken] ~= NONE and ARGV[taken]
end

local function take_flag() return take() == '1' end

local function take_list()
  local list = {}
  for i = 1, tonumber(take()) do list[i] = take() end
  return list
end

-- A row is a list of strings in one string. An absent field is false.
local function row(fields)
  for i = 1, #fields do fields[i] = fields[i] or NONE end
  return table.concat(fields, GAP)
end

local function split(text)
  local fields, count, from = {}, 0, 1
  repeat
    local gap = string.find(text, GAP, from, true)
    local field = string.sub(text, from, gap and gap - 1)
    count = count + 1
    fields[count] = field ~= NONE and field
    from = gap and gap + 1
  until not gap
  return fields
end

-- The twin of Keys.key in keys.py, which lists the kinds.
local function key(kind, a, b, c)
  if c then return PREFIX .. kind .. ':' .. #a .. ':' .. a .. ':' .. #b .. ':' .. b .. ':' .. c end
  if b then return PREFIX .. kind .. ':' .. #a .. ':' .. a .. ':' .. b end
  if a then return PREFIX .. kind .. ':' .. a end
  return PREFIX .. kind
end

-- A message is only a hint, so an ACL that forbids it must not end a script halfway. In a cluster, where the
-- namespace is in braces, SPUBLISH keeps the message on the namespace's own node.
local PUBLISH = string.sub(PREFIX, 1, 1) == '{' and 'SPUBLISH' or 'PUBLISH'
local function publish(kind, id, message) redis.pcall(PUBLISH, CHANNELS .. kind .. ':' .. id, message) end

-- The lowest score of a sorted set that is still in the future.
local function next_time(sorted_set)
  return tonumber(call('ZRANGEBYSCORE', sorted_set, '(' .. NOW, '+inf', 'WITHSCORES', 'LIMIT', 0, 1)[2])
end

local function earlier(a, b) return a and b and math.min(a, b) or a or b end

local FINISHED = {
  pending = false, running = false, paused = false, succeeded = true, failed = true, cancelled = true,
}

-- Takes the `format` field of a run's or a thread's hash.
local function is_newer(format) return (tonumber(format or '') or 0) > FORMAT end

-- The tenant's prefix of a run's id, or ''. Before a graph's name it makes a thread's space. See tenants.py.
local function prefix_of(id) return string.match(id, '^.*~') or '' end

-- A run's hash is read once in a script. `set` changes the table that stands for it, and `save_runs`, which
-- ends every script, writes the changes. These are the tables, by the runs' ids.
local open_runs = {}

-- False removes the field. A field that comes and goes with each step is set to '', which saves a command.
local function set(run, field, value)
  if run[field] == value then return end
  run[field], run.changed = value, run.changed or {}
  run.changed[field] = true
end

local function save_runs()
  for _, run in pairs(open_runs) do
    if run.changed then
      local words, count = {}, 0
      for field in pairs(run.changed) do
        if run[field] then
          words[count + 1], words[count + 2], count = field, run[field], count + 2
        else
          call('HDEL', run.key, field)
        end
      end
      if count > 0 then call('HSET', run.key, unpack(words)) end
      run.changed = false
    end
  end
end

-- Gives the run. Or nil and, unless the run is absent, 'newer' or 'damaged'.
local function find_run(id)
  local run = open_runs[id]
  if run then return run end
  local hash = key('run', id)
  local f = redis.pcall(
    'HMGET', hash, 'format', 'graph', 'thread', 'status', 'created', 'updated', 'version', 'frozen',
    'committing', 'stranded', 'summary', 'lease', 'leases', 'woken', 'notes', 'started', 'task', 'spec',
    'claim', 'report', 'priority', 'attributes'
  )
  if f.err then return nil, 'damaged' end
  local format = tonumber(string.match(f[1] or '', '^%d+$') or 0)
  if format > FORMAT then return nil, 'newer' end
  local numbers = f[5] and f[6] and f[7] and string.find(f[5] .. ' ' .. f[6] .. ' ' .. f[7], '^%d+ %d+ %d+$')
  if format < OLDEST_FORMAT or not f[2] or FINISHED[f[4]] == nil or not numbers then
    return nil, call('EXISTS', hash) == 1 and 'damaged' or nil
  end
  run = {
    id = id, key = hash, format = format, graph = f[2], thread = f[3], status = f[4], created = f[5],
    updated = f[6], version = f[7], frozen = f[8] or '0', suspended = f[8] == '1', committing = f[9],
    stranded = f[10], summary = f[11], lease = f[12] or '', leases = f[13] or '', woken = f[14] or '0',
    notes = f[15], started = f[16], task = f[17] or '', spec = f[18], claim = f[19] or '',
    report = f[20] or '', priority = f[21] or '0', attributes = f[22], changed = false,
    space = f[3] and prefix_of(id) .. f[2],
  }
  open_runs[id] = run
  return run
end

-- These end the script. The Python side turns their texts into `UnreadableRecord`.
local function refuse(problem) error('unreadable run: ' .. problem) end
local function refuse_thread() error('unreadable thread: newer') end

-- Takes the error that `pcall` caught.
local function refused_as_newer(caught)
  return type(caught) == 'string' and string.find(caught, 'unreadable %a+: newer') ~= nil
end

local function check_thread(space, thread)
  if is_newer(call('HGET', key('thread', space, thread), 'format')) then refuse_thread() end
end

-- Call this before any write: it ends the script if the run cannot be read.
local function open_run(id)
  local run, problem = find_run(id)
  if problem then refuse(problem) end
  return run
end

-- The Python side applies the rest of the commit, and calls the script again. See lib/commits.lua.
local function refuse_committing() error('the run is committing') end

-- Like `open_run`, for a script that must not see a part of a commit.
local function open_committed_run(id)
  local run = open_run(id)
  if run and run.committing then refuse_committing() end
  return run
end

-- Two writes that change nothing. A script's first write decides whether a full Redis runs it.
local function refuse_if_full() call('ZADD', KEYS[1], 'XX', '0', '') end
local function go_on_if_full() call('DEL', KEYS[1]) end

local function run_reply(run)
  return {
    run.id, run.graph, run.thread, run.status, run.created, run.updated, run.version, run.summary,
    call('XLEN', key('log', run.id)), not FINISHED[run.status] and run.stranded, run.attributes,
  }
end
