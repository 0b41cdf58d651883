"""`copy`: move threads to another store."""
