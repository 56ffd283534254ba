"""What every process needs to start: settings, logs, the user's graphs, Redis, Celery and probes."""
