"""Where keys come from. Nothing here knows of checkpoints."""
