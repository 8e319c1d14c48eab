"""The `Source` implementations, which list, evaluate and delete objects for the collector."""
