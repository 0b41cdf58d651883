"""`show`: print a thread without building any of it."""
