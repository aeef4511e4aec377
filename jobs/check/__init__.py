"""`fifojoin check`: tries a job on a sample of its input, and changes nothing."""
