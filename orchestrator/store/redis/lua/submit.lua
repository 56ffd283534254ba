-- Create a pending run, queue it on its thread and wake it.
-- Uses: submission
-- Keys: the run's, its thread's, the listings, the inbox.
-- Arguments: those of `take_submission`.
-- Replies: the verdict and, if that is 'busy', the run that holds the thread.
-- A repeat: changes nothing and replies 'repeated'.

return take_submission()
