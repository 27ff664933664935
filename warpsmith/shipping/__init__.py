"""Turns winners into releases, and releases into files that stand alone."""
