"""The ways in which a case ends early."""


class CaseError(Exception):
    """The case has failed, and cannot go on."""


class CommandFailed(CaseError):
    """A command ended by itself, with the wrong exit status."""

    def __init__(self, message: str, status: int) -> None:
        super().__init__(message)
        self.status = status


class NotPossible(Exception):
    """This machine lacks something optional that the case needs."""


class SuiteStopped(Exception):
    """The suite's time is used up, or a signal has asked it to stop."""
