"""Reads a job's committed output as it grows. There is no TensorFlow here."""
