"""Postpones each removal until its policy's `grace` has passed since a run first planned it."""
