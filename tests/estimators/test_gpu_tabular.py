"""The tabular estimators with `device="cuda"`, on the emulator and on a GPU if there is one."""

import pytest

pytest.importorskip("babel", reason="the tabular estimators need Babel, which a GPU machine may lack")

import fusedmlp as fm
import numpy as np
import raw_tables
from emulator import fake_cupy
from fusedmlp._tabular.efforts import EFFORTS


@pytest.mark.parametrize("kind", raw_tables.KINDS)
def test_both_devices_train_the_same_tabular_model(kind, cupy, monkeypatch):
    monkeypatch.setitem(EFFORTS, "tiny", raw_tables.tiny(4, members=2, swaps=0.1))
    X = raw_tables.table(20, seed=1)[0]
    on_gpu, on_cpu = (raw_tables.fitted(kind, 60, device=device) for device in ("cuda", "cpu"))
    assert all(member.net.replicas.home is not member.net.replicas.cpu for member in raw_tables.members(on_gpu))
    np.testing.assert_allclose(raw_tables.outputs(on_gpu, X), raw_tables.outputs(on_cpu, X), atol=1e-3)


def test_a_tabular_fit_works_on_the_callers_stream(machine, monkeypatch):
    monkeypatch.setitem(EFFORTS, "tiny", raw_tables.tiny(1, members=2))
    with fake_cupy.cuda.Stream() as stream:
        raw_tables.fitted(fm.TabularRegressor, 30, device="cuda")
    assert {event.stream for event in machine.events} == {stream}
