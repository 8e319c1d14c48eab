"""How collectors, holders and committers coordinate through the control directory."""
