"""Starting kernels, named OP_LANGUAGE.py. Each is an ordinary candidate."""
