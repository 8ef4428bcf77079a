import pytest

from tests.conformance.harness import in_simulator, under_mpi, under_open_mpi


@pytest.fixture(params=[in_simulator, under_mpi, under_open_mpi], ids=["sim", "mpi", "open-mpi"])
def run(request):
    return request.param
