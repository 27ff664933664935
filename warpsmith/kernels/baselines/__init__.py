"""The built-in ops. Each is an ordinary context file."""
