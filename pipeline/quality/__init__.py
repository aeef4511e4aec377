"""The quality history: workers summarize what they commit, and the monitor adds the summaries up."""
