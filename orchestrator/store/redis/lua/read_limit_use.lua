-- Read how much of a limit is in use.
-- Keys: the limit's holders and uses.
-- Arguments: the limit's name.
-- Replies: how many tasks run under it, and how many starts still count against its rate.
-- A repeat: is harmless, because nothing is written.

local name = take()
return {call('SCARD', key('quota-holders', name)), call('ZCOUNT', key('quota-uses', name), '(' .. NOW, '+inf')}
