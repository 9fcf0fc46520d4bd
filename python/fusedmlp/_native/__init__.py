"""The compiled modules: `runtime`, and one engine for each instruction set and float type."""
