-- Write one file of a tree, and renew the tree's expiry.
-- Keys: the tree's hash, and the list of its latest writes, and the set of its tenant's keys, for `erase`.
-- Arguments: the tree's key, its time to live in milliseconds, the tenant's set or '', the id of this write,
--   the path, the content, and the SHA-1 that the file's content must have now, or nothing for a plain write.
-- Replies: 'done', 'changed' if the file has other content, 'folder' if the path is a folder, or 'file' and
--   the file that stands where the path needs a folder.
-- A repeat: changes nothing, and replies 'done'.

local tree, ttl, attached, id, path, content, expected = unpack(ARGV)
local writes = tree .. ':writes'

if redis.call('LPOS', writes, id) then return {'done'} end
if expected then
  local current = redis.call('HGET', tree, path)
  if not current or redis.sha1hex(current) ~= expected then return {'changed'} end
else
  for _, other in ipairs(redis.call('HKEYS', tree)) do
    if string.sub(other, 1, #path + 1) == path .. '/' then return {'folder'} end
    if string.sub(path, 1, #other + 1) == other .. '/' then return {'file', other} end
  end
end

redis.call('HSET', tree, path, content)
redis.call('PEXPIRE', tree, ttl)
redis.call('LPUSH', writes, id)
redis.call('LTRIM', writes, 0, 999)
redis.call('PEXPIRE', writes, math.min(tonumber(ttl), 600000))
if attached ~= '' then
  redis.call('SADD', attached, tree, writes)
  -- Trees expire unseen, so each write drops more expired names than it can have added.
  for _, name in ipairs(redis.call('SRANDMEMBER', attached, 4)) do
    if redis.call('EXISTS', name) == 0 then redis.call('SREM', attached, name) end
  end
end
return {'done'}
