"""The baselines that run as programs of their own. None of them imports the product."""
