"""Builds, verifies and times candidates on one device."""
