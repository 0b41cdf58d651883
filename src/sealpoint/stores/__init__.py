"""Calls to a LangGraph `BaseStore` that serves as a witness, a key store or long-term memory."""
