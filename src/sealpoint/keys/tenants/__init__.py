"""A key for each tenant, wrapped by a root key and kept in a LangGraph `BaseStore`."""
