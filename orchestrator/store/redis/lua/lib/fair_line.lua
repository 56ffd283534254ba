-- The order in which waiting work is served. store/fair_line.py has the same rule, and describes it.
--
-- The caller keeps the items, in a key for each lane. A line says which lane is next, from two keys:
--
--   rotation  a list of the tenants that wait, starting with the one whose turn it is
--   tenants   for each, the row of its count of turns and its lanes' priorities, the longest unserved first
--
-- The *plain* lane is that of no tenant and priority 0. Others may fill and empty it without telling the line,
-- and while it is the only lane the two keys do not exist.

local function is_plain(tenant, priority) return tenant == '' and priority == '0' end

local function lanes_of(line, tenant)
  local stored = call('HGET', line.tenants, tenant)
  return stored and split(stored) or {'0'}
end

local function place_of(lanes, priority)
  for i = 2, #lanes do
    if lanes[i] == priority then return i end
  end
end

local function add_lane(line, tenant, priority)
  local lanes = lanes_of(line, tenant)
  if place_of(lanes, priority) then return end
  if #lanes == 1 then call('RPUSH', line.rotation, tenant) end
  lanes[#lanes + 1] = priority
  call('HSET', line.tenants, tenant, row(lanes))
end

local function notice_plain_lane(line)
  if call('EXISTS', line.lane('', '0')) == 1 then add_lane(line, '', '0') end
end

-- `lane(tenant, priority)` gives a lane's key. `line.stored` says whether the line's own keys exist, and
-- `line.on_cleared`, if the caller sets it, is called when they go.
local function open_line(rotation, tenants, lane)
  local line = {rotation = rotation, tenants = tenants, lane = lane, stored = call('EXISTS', rotation) == 1}
  if line.stored then notice_plain_lane(line) end
  return line
end

-- Call this when an item is added to a lane.
local function join_line(line, tenant, priority)
  if not line.stored then
    if is_plain(tenant, priority) then return end
    notice_plain_lane(line)
    line.stored = true
  end
  add_lane(line, tenant, priority)
end

local function save_lanes(line, tenant, lanes)
  if #lanes > 1 then
    call('HSET', line.tenants, tenant, row(lanes))
    if tenant ~= '' then return end
  else
    call('HDEL', line.tenants, tenant)
    call('LREM', line.rotation, 1, tenant)
  end
  local waiting = call('LLEN', line.rotation)
  line.stored = waiting > 1 or (waiting == 1 and call('HGET', line.tenants, '') ~= row{'0', '0'})
  if waiting == 1 and not line.stored then call('DEL', line.rotation, line.tenants) end
  if not line.stored and line.on_cleared then line.on_cleared() end
end

-- Call this when an item is taken from a lane out of turn.
local function leave_line(line, tenant, priority)
  if not line.stored or call('EXISTS', line.lane(tenant, priority)) == 1 then return end
  local lanes = lanes_of(line, tenant)
  local place = place_of(lanes, priority)
  if place then table.remove(lanes, place) end
  save_lanes(line, tenant, lanes)
end

-- Gives what `read(key)` finds in the lane whose turn it is, and that turn. Or nothing, if nobody waits.
local function first_in_line(line, read)
  while line.stored do
    local tenant = call('LINDEX', line.rotation, 0)
    local lanes = lanes_of(line, tenant)
    local priority = lanes[2] or '0'
    for i = 3, tonumber(lanes[1]) == OVERDUE_TURN - 1 and 0 or #lanes do
      if tonumber(lanes[i]) > tonumber(priority) then priority = lanes[i] end
    end
    local item = read(line.lane(tenant, priority))
    if item then return item, {tenant = tenant, priority = priority, lanes = lanes} end
    leave_line(line, tenant, priority)
  end
  return read(line.lane('', '0')), {tenant = '', priority = '0'}
end

-- Uses up a turn that `first_in_line` gave, once the item has left its place.
local function end_turn(line, turn)
  if not line.stored then return end
  local lanes, before = turn.lanes, row(turn.lanes)
  lanes[1] = digits(#lanes > 2 and (lanes[1] + 1) % OVERDUE_TURN or 0)
  table.remove(lanes, place_of(lanes, turn.priority) or 2)
  if call('EXISTS', line.lane(turn.tenant, turn.priority)) == 1 then lanes[#lanes + 1] = turn.priority end
  if #lanes > 1 then call('RPUSH', line.rotation, call('LPOP', line.rotation)) end
  if #lanes == 1 or row(lanes) ~= before then save_lanes(line, turn.tenant, lanes) end
end
