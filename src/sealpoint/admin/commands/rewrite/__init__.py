"""`seal`, `rotate` and `unseal`: rewrite a store in place."""
