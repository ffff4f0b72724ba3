"""Mistakes that mypy must see. It is never run: strict mypy fails on an ignore that is unused."""

from gridkit.base.answers import ActionNote, StatusOrError
from gridkit.state.tables.history import Wave


def misspelt_field() -> Wave:
    return Wave(number=1, total=1, done=0, failed=0, fialed=0)  # type: ignore[call-arg]


def misspelt_key(record: ActionNote) -> object:
    return record["ntoe"]  # type: ignore[typeddict-item]


def error_taken_for_a_status(record: StatusOrError) -> object:
    return record["state"]  # type: ignore[typeddict-item]
