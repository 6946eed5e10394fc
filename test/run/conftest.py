import pytest

pytest.register_assert_rewrite("jobs")

from hosts import two_hosts  # noqa: E402
from jobs import Jobs  # noqa: E402


@pytest.fixture
def jobs(tmp_path):
    jobs = Jobs(tmp_path)
    yield jobs
    jobs.kill_all()


@pytest.fixture
def hosts(tmp_path):
    with two_hosts(tmp_path) as hosts:
        yield hosts
