-- Signal each graph that has a run on offer, so that the BLPOP which follows cannot sleep on work.
-- Uses: inbox
-- Keys: the inboxes and their wake-up lists.
-- Arguments: none.
-- Replies: nothing.
-- A repeat: changes nothing.

for _, graph in ipairs(call('SMEMBERS', key('inboxes'))) do signal_if_ready(graph) end
