"""Holds a request to its declared types, which a record's constructor does not check."""

from typing import Any

import msgspec

from workbench.core.request import Request
from workbench.core.tree import Tree

_FIELD_TYPES = {field.name: field.type for field in msgspec.structs.fields(Request)}
_ADVICE = {"overrides": ' Give each value as text, such as {"N": "4"}.'}


class RequestError(ValueError):
    """A field of a request holds a value of the wrong type. The message names the field."""


def validated(request: Request) -> Request:
    """The request as a worker would receive it, with lists made tuples. Raises `RequestError`."""
    request = Request(**{name: validated_field(name, getattr(request, name)) for name in _FIELD_TYPES})
    try:
        Tree(request)
    except ValueError as error:
        raise RequestError(str(error)) from None
    return request


def validated_field(name: str, value: object) -> Any:
    """Raises `RequestError`."""
    try:
        return msgspec.msgpack.decode(msgspec.msgpack.encode(value), type=_FIELD_TYPES[name])
    except (msgspec.MsgspecError, TypeError, ValueError, OverflowError) as error:
        reason = str(error).replace("`$", f"`{name}")
        raise RequestError(f"The request's `{name}` is not valid: {reason}.{_ADVICE.get(name, '')}") from None
