"""Swaps releases into a live model."""
