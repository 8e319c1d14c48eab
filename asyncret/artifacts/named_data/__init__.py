"""Versioned, named data, for the outputs of workflows."""
