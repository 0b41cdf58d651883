"""Keys and sealed records: bytes in, bytes out. docs/sealed-format.md is the specification."""
