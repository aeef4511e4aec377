"""Lists rejected records, and replays those that can be mended."""
