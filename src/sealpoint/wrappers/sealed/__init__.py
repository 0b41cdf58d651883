"""A saver whose store can neither read nor forge state."""
