"""The same join on other engines. None of this is a dependency of the product."""
