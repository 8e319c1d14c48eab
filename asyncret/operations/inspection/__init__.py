"""Read-only views of a target: the resume point of a run, storage usage, and a comparison of two plans."""
