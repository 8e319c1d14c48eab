"""Restores what a run deleted in a versioned bucket."""
