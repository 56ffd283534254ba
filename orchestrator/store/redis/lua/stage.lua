-- Keep one page of the changes of a large commit, until `commit` takes them all. They expire if it does not.
-- A full Redis refuses only the first page, or a commit could fill it and then never be applied.
-- Keys: the staging list of this call of `commit`.
-- Arguments: run, id of the call, how many arguments were staged before, [argument].
-- Replies: nothing.
-- A repeat: changes nothing.

local staging, before = key('staging', take(), take()), tonumber(take())
local lifetime = digits(LEASE / 1000 + 60000)
if call('LLEN', staging) ~= before then return end
if before > 0 then call('PEXPIRE', staging, lifetime) end
-- `unpack` takes only a few thousand, and one fork in the outbox may have more values than that.
for first = taken + 1, #ARGV, 4000 do
  call('RPUSH', staging, unpack(ARGV, first, math.min(first + 3999, #ARGV)))
end
call('PEXPIRE', staging, lifetime)
