"""Finds out whether a kernel of one context can serve another, and adapts it."""
