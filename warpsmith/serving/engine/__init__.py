"""Generates tokens, in a process of its own: a paged cache, a scheduler and CUDA graphs."""
