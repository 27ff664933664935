"""Captures a whole model: runs it, times its parts, and writes a context file for each."""
