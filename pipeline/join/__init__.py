"""The rules of the join: records and clock readings in, examples and outcomes out."""
