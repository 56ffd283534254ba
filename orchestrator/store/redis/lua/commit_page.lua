-- Apply the next page of a commit that did not fit in one script. Works when Redis is full.
-- Uses: commits
-- Keys: those of `commit`.
-- Arguments: run.
-- Replies: 1 if more pages are left, or else 0.
-- A repeat: applies the page after that one, if there is any.

local run = open_run(take())
return run and run.committing and apply_next_page(run) and 1 or 0
