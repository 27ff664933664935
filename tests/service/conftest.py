"""The service's app with its tokens, and clients for it. No runner takes its jobs."""

import pytest
from starlette.testclient import TestClient

from warpsmith.service.app import create_app
from warpsmith.storage.tokens import add_token

URL = "http://127.0.0.1:8080"


@pytest.fixture
def write_token(database):
    return add_token(database, "writer", "write")


@pytest.fixture
def read_token(database):
    return add_token(database, "reader", "read")


@pytest.fixture
def app(database):
    return create_app(database, "127.0.0.1")


@pytest.fixture
def stranger(app):
    """A client without a token. It does not follow redirects."""
    with TestClient(app, base_url=URL, follow_redirects=False) as client:
        yield client


@pytest.fixture
def client(app, write_token):
    """One with a write token."""
    headers = {"Authorization": f"Bearer {write_token}"}
    with TestClient(app, base_url=URL, headers=headers, follow_redirects=False) as client:
        yield client
