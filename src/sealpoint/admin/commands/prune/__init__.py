"""`prune`: trim history, and drop idle threads."""
