"""The CUDA backend. Only `gpu.py` imports CuPy, and only when a GPU is asked for."""
