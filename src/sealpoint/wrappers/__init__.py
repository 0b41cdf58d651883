"""What `protect` puts around a saver, a cache and a long-term store."""
