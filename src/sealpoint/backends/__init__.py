"""One home for each database. In it, `saver` knows LangGraph's saver, and `database` its rows."""
