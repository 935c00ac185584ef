import pytest
from support.pods import three_masters


@pytest.fixture(scope="session")
def upgraded(tmp_path_factory):
    """Three masters that were upgraded during orders, with the time that each order took."""
    with three_masters(tmp_path_factory.mktemp("nodes")) as masters:
        masters.order()
        yield masters, masters.upgrade()
    assert not masters.sandbox.directory.exists()


@pytest.fixture
def masters(upgraded):
    masters, _ = upgraded
    masters.lead_on_master_0()
    yield masters
    masters.sandbox.thaw_master(0)
    print(masters.kubectl("get", "pods", "-A", "-o", "wide"))
    masters.assert_nothing_was_done_twice()
