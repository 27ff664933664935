from pydantic import BaseModel


class Value(BaseModel, frozen=True, extra="forbid"):
    """Data that crosses a border between folders, processes or machines."""
