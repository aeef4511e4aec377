"""`fifojoin report`: one page of the quality history."""
