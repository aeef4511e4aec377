"""The join over files."""
