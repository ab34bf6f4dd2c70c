"""Tests share a proxy, since one takes a second to start. So each gives its sessions names of its own."""

import secrets

import pytest

from support.proxy import running_proxy
from support.proxy_ends import scripted_backend


@pytest.fixture(scope="module")
def shared_backend():
    with scripted_backend() as backend:
        yield backend


@pytest.fixture
def backend(shared_backend):
    shared_backend.reset()
    return shared_backend


@pytest.fixture(scope="module")
def proxy(request, shared_backend):
    """With the module's `FLAGS`."""
    with running_proxy(shared_backend.url, *getattr(request.module, "FLAGS", ())) as proxy:
        yield proxy


@pytest.fixture
def session():
    return secrets.token_hex(4)
