"""Scopes: the file histories and named items in a bucket, each of which carries its own retention policy."""
