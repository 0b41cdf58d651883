"""The work behind the commands, done on a database's raw rows. Nothing here builds a value."""
