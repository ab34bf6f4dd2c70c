import pytest

from support import servers
from support.phoenix_tables import Tables


@pytest.fixture
def sqlite(tmp_path):
    return Tables(f"sqlite:///{tmp_path}/phoenix.db").create()


@pytest.fixture
def postgres():
    return Tables(servers.new_database()).create()


@pytest.fixture(params=["sqlite", pytest.param("postgres", marks=pytest.mark.servers)])
def tables(request):
    return request.getfixturevalue(request.param)
