"""The `doctor`, `verify` and `control repair` operations."""
