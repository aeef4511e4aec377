"""`fifojoin train`, and the `tf.data` source for other trainers, which is `jobs.train.source.Source`."""
