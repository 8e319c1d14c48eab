"""Bounded file history, for an agent that snapshots its files after every step and can rewind."""
