"""Pure readers and editors of the files and command output that nodes hold."""


class FormatError(ValueError):
    """Text that is not in the format it should be in."""
