"""Loads settings from TOML files, flags and keyword arguments."""
