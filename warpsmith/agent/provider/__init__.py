"""Gets requests to a model and its replies back: through a chat API, or through batch files."""
