"""What services write and read through the library: checkpoints, file histories and named data."""
