-- Read one entry of a table.
-- Uses: tables
-- Keys: the entry's.
-- Arguments: table, key.
-- Replies: its text and its expiry?, or nothing.
-- A repeat: is harmless, because nothing is written.

return {find_entry(take(), take())}
