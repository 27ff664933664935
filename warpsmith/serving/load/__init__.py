"""A load benchmark for any server of OpenAI's protocol. Nothing here imports torch."""
