"""Inspects a target without making a decision: its layouts, its tasks, and an initial configuration."""
