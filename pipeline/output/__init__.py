"""The emitter: examples and rejects are staged, committed through a numbered log, then published."""
