"""`fifojoin inspect`: what TFRecords hold."""
