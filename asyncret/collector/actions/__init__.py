"""What a run can do to an object. `base` defines the interface, and `registry` lists the actions."""
