"""Candidates, the toolchain that builds them, and the built-in ops with their kernels."""
