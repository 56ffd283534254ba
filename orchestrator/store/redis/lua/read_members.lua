-- Read the live processes.
-- Keys: members, alive.
-- Arguments: none.
-- Replies: each member as JSON.
-- A repeat: is harmless, because nothing is written.

local members = {}
for _, id in ipairs(call('ZRANGEBYSCORE', key('alive'), '(' .. NOW, '+inf')) do
  members[#members + 1] = call('HGET', key('members'), id) or nil
end
return members
