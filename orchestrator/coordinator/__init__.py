"""The coordinator process: it leases woken runs, commits their transitions and sends their tasks."""
