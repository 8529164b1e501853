"""Errors that a user can cause. Each message is one line that names the object, the cause and a way out."""


class NeurodynError(Exception):
    """Base of every error that a user can cause."""


class InputError(NeurodynError, ValueError):
    """An array, setting or file is malformed."""


class ExportError(NeurodynError):
    """A model or graph has no faithful mapping."""


class CompileError(NeurodynError):
    """The target cannot represent the network."""


class LavaError(NeurodynError):
    """Lava could not be installed, or it crashed or hung."""
