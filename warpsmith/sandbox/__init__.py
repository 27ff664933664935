"""Runs untrusted code, and knows nothing of kernels."""
