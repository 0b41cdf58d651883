"""`protect` and `protect_saver`, and wiring the wrappers into a graph or a host."""
