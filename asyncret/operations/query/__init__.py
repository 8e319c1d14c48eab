"""CEL queries over the objects and the named data of a target."""
