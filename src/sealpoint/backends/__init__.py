"""One home for each database. In it, `saver` knows LangGraph's saver, and `database` its rows.

Most savers need no backend, since `generic` seals through the API that all savers have. One of its
own gives a database smaller rows, and the commands that rewrite rows in place. To add one:

- In `NAME/saver.py`, subclass `Backend`, set the traits that differ, and list it in `known.py`.
- In `NAME/database.py`, subclass `Database`. Say how it is named in `NAME/database_location.py`,
  and list that in `locations.py`.
- Add it to tests/support/stores.py, and to the `stores(...)` marks in tests/backends, tests/seal
  and tests/savers.
"""
