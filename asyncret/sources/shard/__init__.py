"""Shards: key ranges of a bucket target that separate workers plan and delete."""
