"""LangGraph's in-memory saver."""
