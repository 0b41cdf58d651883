"""Which types may be rebuilt: the safe set, the allowlist, and deriving it from a graph."""
