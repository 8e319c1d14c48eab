"""Prints results on stdout, as text or as JSON."""
