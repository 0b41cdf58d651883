"""The wrappers that put the allowlist and the seal around a saver or a cache."""
