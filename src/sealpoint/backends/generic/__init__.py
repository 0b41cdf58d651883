"""Any other saver, known only through the API that all savers have."""
