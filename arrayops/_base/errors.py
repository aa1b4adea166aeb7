"""The two ways to say no: a backend declines a call, and arrayops refuses bad input."""

from dataclasses import dataclass


@dataclass(frozen=True, slots=True)
class Decline:
    """A backend's refusal of a request or of one call. `explain` shows the reason."""

    reason: str


class prefix_errors:
    """A context that starts the message of a TypeError or ValueError with the caller's name."""

    def __init__(self, caller: str) -> None:
        self._caller = caller

    def __enter__(self) -> None:
        pass

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        if error is not None and isinstance(error, TypeError | ValueError):
            error.args = (f"{self._caller}: {error}",)
