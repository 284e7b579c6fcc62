"""The two ways in which a model is refused."""

from gradwire_ops.errors import InvalidProgramError


class ModelError(InvalidProgramError):
    """The model cannot be converted."""


class UnconvertibleError(Exception):
    """One node has no equivalent. The walk goes on, so that all of them are listed at once.

    The message follows the operator's name, as in "Conv: ...".
    """
