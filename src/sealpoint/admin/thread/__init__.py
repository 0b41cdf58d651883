"""The model of a stored thread, which every command reads through."""
