"""How a job stands, and what is wrong with it."""
