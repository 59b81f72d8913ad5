"""The exceptions of the public interface."""


class InputError(ValueError):
    """A frame, file or setting is invalid. The message names it and gives the reason."""


class EngineError(RuntimeError):
    """A backend cannot run on this machine, or its output is invalid."""
