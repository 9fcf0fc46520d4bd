import io
import sys

import fusedmlp as fm
import pytest
from fusedmlp._training import progress as _progress
from support import random_data, run_python


class Terminal(io.StringIO):
    def isatty(self):
        return True


class Notebook(io.StringIO):
    __module__ = "ipykernel.iostream"


def drawn(stream, monkeypatch, delay, **options):
    monkeypatch.setattr(sys, "stderr", stream)
    monkeypatch.setattr(_progress, "_AUTO_DELAY", delay)
    net = fm.Network([3, 2])
    data = random_data(net, 10)
    fm.Trainer(net).fit(*data, epochs=5, validation=data, **options)
    return stream.getvalue()


@pytest.mark.parametrize(("stream", "progress"), [(Terminal, "auto"), (Notebook, "auto"), (io.StringIO, True)])
def test_a_long_fit_shows_a_bar(stream, progress, monkeypatch, capsys):
    last = drawn(stream(), monkeypatch, 0, progress=progress).split("\r")[-1]
    assert all(part in last for part in ("100%", "epoch 5.0/5", "loss ", "validation "))
    assert capsys.readouterr().out == ""


@pytest.mark.parametrize(
    ("stream", "delay", "progress"), [(io.StringIO, 0, "auto"), (Terminal, 1e6, "auto"), (Terminal, 0, False)]
)
def test_logs_and_short_fits_stay_silent(stream, delay, progress, monkeypatch):
    assert drawn(stream(), monkeypatch, delay, progress=progress) == ""


def test_tqdms_own_switch_turns_the_bar_off():
    code = "fm.Trainer(fm.Network([1, 2])).fit([[1]], [0], epochs=3, progress=True)"
    assert run_python(code, TQDM_DISABLE="1").stderr == ""


def test_a_fit_that_stops_early_leaves_the_bar_where_it_stopped(monkeypatch):
    text = drawn(Terminal(), monkeypatch, 0, callbacks=[lambda _, history: len(history.loss) == 2])
    assert "epoch 2.0/5" in text.split("\r")[-1]
