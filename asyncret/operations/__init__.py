"""Use cases, as functions over a `TargetContext`."""
