"""The programs behind the `fifojoin` command."""
