"""`fifojoin monitor`: the Faust job that keeps the quality history."""
