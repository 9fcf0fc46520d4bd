import hypothesis
import pytest
from fusedmlp._cpu import isa

hypothesis.settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    suppress_health_check=[hypothesis.HealthCheck.function_scoped_fixture, hypothesis.HealthCheck.too_slow],
)
hypothesis.settings.load_profile("seeded")


@pytest.fixture(params=isa.runnable())
def build(request, monkeypatch):
    """Each build of the engine that this CPU runs. Networks made in the test use it."""
    monkeypatch.setattr(isa, "selected", request.param)
    return request.param


@pytest.fixture(params=["float32", "float64"])
def dtype(request):
    return request.param
