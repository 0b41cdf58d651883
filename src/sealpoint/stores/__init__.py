"""The raw rows of SQLite and Postgres stores, and auditing and rewriting them as bytes."""
