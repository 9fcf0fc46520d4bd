"""With this folder and tests/ on the path, a whole process takes the emulator for its GPU."""

import sys

from emulator import fake_cublas, fake_cupy

sys.modules["cupy"] = fake_cupy
sys.modules["nvmath.bindings.cublas"] = fake_cublas
