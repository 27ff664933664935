"""The HTTP API. A route parses, calls the storage, and answers."""
