-- Redis serves nobody else during a script, so work that grows with a run is done one page at a time. A page
-- is full at PAGE entries or PAGE_BYTES bytes, and a script does one page.

local page_entries, page_bytes = 0, 0

local function add_to_page(text) page_entries, page_bytes = page_entries + 1, page_bytes + #text end
local function page_is_full() return page_entries >= PAGE or page_bytes >= PAGE_BYTES end

-- How many entries one command reads, before their sizes are known.
local STEP = math.min(PAGE, 16)

-- Calls `visit` with each field of a hash, from a cursor on, until the page is full. Gives the cursor to go
-- on from, or false at the end. The first cursor is '0'. A field may be visited more than once.
local function scan(hash, cursor, visit)
  repeat
    local found = call('HSCAN', hash, cursor, 'COUNT', STEP)
    cursor, found = found[1], found[2]
    if #found == 0 then add_to_page('') end
    for i = 1, #found, 2 do
      add_to_page(found[i + 1])
      visit(found[i])
    end
  until cursor == '0' or page_is_full()
  return cursor ~= '0' and cursor
end
