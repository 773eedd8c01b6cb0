"""The error that bad input raises. Anything else is a bug in Cora."""


class CoraError(ValueError):
    """Input that Cora cannot use. The message names the cause."""
