"""The records of past runs and holds: reading them, and expiring them after `keep_runs`."""
