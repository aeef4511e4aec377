"""`fifojoin init`: proposes a job from a sample of its two logs."""
