"""`protect_saver`, and what LangGraph's server asks of a saver."""
