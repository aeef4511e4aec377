"""Reads what a job has left behind, in its commit log, its output and its topics. It changes none of it."""
