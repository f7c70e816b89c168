"""The exceptions and warnings. Most carry the C library's message."""


class Error(Exception):
    """The base of them all."""


class ArgumentError(Error, ValueError):
    """The call itself is wrong."""


class FileError(Error, OSError):
    """A file could not be read or written."""


class FormatError(Error, ValueError):
    """A file is damaged or breaks its format's rules."""


class UnsupportedError(Error, NotImplementedError):
    """Valid, but beyond what thinnet does."""


class MismatchError(Error, ValueError):
    """Two valid things do not fit, such as a model and its data."""


class OutOfMemoryError(Error, MemoryError):
    """Memory ran out, or would have."""


class NumericError(Error, ArithmeticError):
    """Training produced a NaN or an infinity."""


class DeviceError(Error, RuntimeError):
    """A kernel library or another rank failed."""


class BusyError(Error, RuntimeError):
    """Another thread uses the same object, and waiting for it would not help."""


class ThinnetWarning(UserWarning):
    """The category of the library's warnings."""


def refuse_unused(why: str, /, **arguments: object) -> None:
    """For arguments that would do nothing. None and False stand for one that was not given."""
    for name, given in arguments.items():
        if given is not None and given is not False:
            raise ArgumentError(f"{name} has no effect {why}")
