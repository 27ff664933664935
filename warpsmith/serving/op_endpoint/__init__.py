"""Serves releases over HTTP, with tensors in and out as safetensors."""
