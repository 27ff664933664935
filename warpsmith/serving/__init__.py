"""Endpoints: a model behind the OpenAI protocol, and single ops."""
