"""`Stream`, and the threads, timers and routines that all waiting code shares."""
