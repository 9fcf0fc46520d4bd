"""The library's own exceptions."""


class ArgumentError(ValueError, TypeError):
    """An argument has a value or type that cannot be used. Nothing has been changed."""


class DivergenceError(FloatingPointError, ValueError):
    """Training produced NaN or infinity. The network and the trainer are as they were before the call."""
