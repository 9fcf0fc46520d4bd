"""The example that fits an image."""

import re

import siren
from PIL import Image


def test_sines_fit_an_image_better_than_relus(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("sys.argv", ["siren.py", "--size", "32", "--epochs", "40"])
    siren.main()
    sines, relus = map(float, re.findall(r"([\d.]+) dB", capsys.readouterr().out))
    assert sines > max(relus + 8, 25)
    with Image.open("siren.png") as picture:
        assert picture.width > picture.height
