"""Protection lists and model registries, which name keys that no run may delete."""
