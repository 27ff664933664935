"""The search, and the proposers that feed it."""
