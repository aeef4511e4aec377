"""What became of one key."""
