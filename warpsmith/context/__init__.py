"""What to optimize: the Context type and the files that define one."""
