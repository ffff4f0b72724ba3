"""Checking a remote broker's answers against the shapes in `base.answers`."""

from __future__ import annotations

from collections.abc import Callable
from functools import cache
from typing import Annotated, Any, Literal, Union, get_args, get_origin

from gridkit.base.answers import AttemptEvent, CeExplanation, ErrorRecord, JobId
from gridkit.client.address import full_id
from gridkit.jobs.job import is_job_id

# It takes a value and the broker's address, and returns the value as the commands use it.
Check = Callable[[Any, str], Any]


class WrongShape(Exception):
    def __init__(self, fault: str) -> None:
        self.fault = fault
        self.keys: list[str] = []  # that lead to the value, the outermost first

    def __str__(self) -> str:
        return f"{'.'.join(self.keys) or 'a record'} {self.fault}"


def checked(value: object, shape: Any, address: str) -> Any:
    """A copy of a JSON value, with the address after each job id. Raises WrongShape.

    Keys that the shape does not have are kept as they are: a later broker may add some.
    """
    return _check_for(shape)(value, address)


@cache
def _check_for(shape: Any) -> Check:
    """Built once for each shape, since an answer may have a million records."""
    origin, parts = get_origin(shape), get_args(shape)
    if shape == JobId:
        return _job_id
    if origin is Annotated:
        return _bounded(_check_for(parts[0]), *parts[1:])
    if origin is Union:
        return _union(parts)
    if origin is Literal:
        return lambda value, _: value if value in parts else _refuse("has an unknown value")
    if origin is list:
        item = _check_for(parts[0])
        return lambda value, address: [item(each, address) for each in _of_type(value, list)]
    if origin is dict:
        item = _check_for(parts[1])
        return lambda value, address: {
            key: item(each, address) for key, each in _of_type(value, dict).items()
        }
    if origin is tuple:
        items = list(map(_check_for, parts))
        sized = _bounded(_check_for(list), len(parts), len(parts))
        return lambda value, address: tuple(
            item(each, address) for item, each in zip(items, sized(value, address))
        )
    if hasattr(shape, "__required_keys__"):
        return _typed_dict(shape)
    return lambda value, _: _of_type(value, shape)


def _refuse(fault: str) -> Any:
    raise WrongShape(fault)


def _of_type(value: Any, kind: type) -> Any:
    if type(value) is int and kind in (int, float):
        return value if abs(value) < 2**64 else _refuse("is out of range")
    return value if type(value) is kind else _refuse(f"is not of type {kind.__name__}")


def _job_id(value: Any, address: str) -> str:
    """Folders are named after ids, so nothing else may pass for one."""
    job_id, dot, wave = _of_type(value, str).partition(".")
    if not is_job_id(job_id) or (dot and not wave.isdecimal()):
        raise WrongShape("is not a job id")
    return full_id(address, value)


def _bounded(inner: Check, least: float, most: float) -> Check:
    def check(value: Any, address: str) -> Any:
        value = inner(value, address)
        size = len(value) if isinstance(value, list) else value
        return value if least <= size <= most else _refuse("is out of range")

    return check


def _union(shapes: tuple[Any, ...]) -> Check:
    """Of several TypedDicts, a value must fit the one that its keys point to."""
    options = [each for each in shapes if each is not type(None)]
    allows_none = len(options) < len(shapes)
    checks = {each: _check_for(each) for each in options}

    def check(value: Any, address: str) -> Any:
        if value is None and allows_none:
            return None
        chosen = options[0] if len(options) == 1 else _meant(_of_type(value, dict), options)
        return checks[chosen](value, address)

    return check


def _meant(record: dict[str, Any], shapes: list[Any]) -> Any:
    """The commands tell these shapes apart in the same way. Any other is first in its union."""
    signs = {
        ErrorRecord: "error" in record,
        AttemptEvent: record.get("event") == "attempt",
        CeExplanation: "ce" in record,
    }
    return next(filter(signs.get, shapes), shapes[0])


def _typed_dict(shape: Any) -> Check:
    checks = {key: _check_for(each) for key, each in shape.__annotations__.items()}

    def check(value: Any, address: str) -> dict[str, Any]:
        record = dict(_of_type(value, dict))
        if "error" in record and shape is not ErrorRecord:
            raise WrongShape("is an error, where an answer was due")
        for key, field in checks.items():
            try:
                if key in record:
                    record[key] = field(record[key], address)
                elif key in shape.__required_keys__:
                    raise WrongShape("is missing")
            except WrongShape as error:
                error.keys.insert(0, key)
                raise
        if shape is ErrorRecord and record["id"] is not None:
            record["id"] = full_id(address, record["id"])
        return record

    return check
