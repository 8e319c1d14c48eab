"""Runs that are split into shards, in one process or on a Dask cluster."""
