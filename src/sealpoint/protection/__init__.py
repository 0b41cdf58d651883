"""`protect`, and wiring the wrappers into a graph."""
