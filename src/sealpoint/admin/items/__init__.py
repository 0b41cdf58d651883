"""The commands' work on the items of a long-term store."""
