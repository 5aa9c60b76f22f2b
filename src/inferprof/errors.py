"""The errors that users are meant to see."""

from collections.abc import Sequence


class InputError(ValueError):
    """Unusable input or arguments. The message names the file, the cause and what to do."""


class DamagedCacheError(InputError):
    """A cached file was found damaged and is removed. Opening the capture again mends that."""


def one_of(what: str, value: str, choices: Sequence[str]) -> None:
    if value not in choices:
        raise InputError(f"Unknown {what} '{value}'. Choose from: {', '.join(choices)}.")
