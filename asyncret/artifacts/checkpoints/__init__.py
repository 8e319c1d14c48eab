"""Saving and restoring native checkpoints as named files."""
