"""`repair`: take a thread back to its newest state that verifies."""
