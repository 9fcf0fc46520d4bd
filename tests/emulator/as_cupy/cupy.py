"""With this folder and tests/ on the path, a whole process takes the emulator for its GPU."""

import sys

from emulator import fake_cublas, fake_cupy
from fusedmlp._cuda import cublas

sys.modules["cupy"] = fake_cupy
cublas.load_library = lambda: fake_cublas
