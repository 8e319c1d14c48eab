"""Copying to an archive before a delete. `undo` copies back with the same `GroupCopier`."""
