"""What is stored in place of a value that has no exact form: no less than stock would keep."""

import collections
import dataclasses
import datetime as dt
import enum
import inspect
import sys
import types
from collections.abc import Callable
from typing import Any

import pydantic
from langgraph.checkpoint.serde.types import SendProtocol
from langgraph.types import Send
from pydantic_core import SchemaSerializer, core_schema

from sealpoint.codec.registry import FORMS
from sealpoint.codec.signals import tolerating
from sealpoint.policy import shapes

NONE: Any = object()
_AS_IN_A_MODEL = SchemaSerializer(core_schema.any_schema())


def plain_value(value: Any) -> Any:
    """Return an equal value of a safe type, or else the value's data; `NONE` if it has neither."""
    if not isinstance(value, type | types.ModuleType):
        with tolerating():
            return next(convert for applies, convert in _WAYS if applies(value))(value)
    return NONE


def dump(obj: Any) -> Any:
    """Return a model or dataclass as the dump of a model around it has it."""
    if shapes.is_model_v1(type(obj)):
        return obj.dict()
    return _AS_IN_A_MODEL.to_python(obj, warnings=False)


def _base_value(value: Any) -> Any:
    base = shapes.value_base(type(value))
    if base is None or base is type(value):
        return NONE
    return FORMS[base].load(base, *FORMS[base].dump(value))


def _dict(mapping: Any) -> Any:
    base: Any = collections.OrderedDict if isinstance(mapping, collections.OrderedDict) else dict
    return NONE if type(mapping) is dict else dict(base.items(mapping))


def _moment(moment: dt.datetime) -> Any:
    """Return a subclass as a datetime, or a datetime with an offset for its zone."""
    if type(moment) is not dt.datetime:
        return _base_value(moment)
    return dt.datetime.fromisoformat(moment.isoformat())


def _array(array: Any) -> Any:
    numpy = sys.modules["numpy"]
    if type(array) is not numpy.ndarray:
        return numpy.asarray(array)
    return array.view(array.dtype.str) if array.dtype.metadata else NONE


def _secret(secret: Any) -> Any:
    content = secret.get_secret_value()
    classes: dict[type, Any] = {str: pydantic.SecretStr, bytes: pydantic.SecretBytes}
    return classes.get(type(content), pydantic.Secret)(content)


def _has(method: str) -> Callable[[Any], bool]:
    """Return a test for a method. It asks the class, as an instance may make up any name."""
    return lambda value: callable(getattr(value.__class__, method, None))


def _data_from(method: str) -> Callable[[Any], Any]:
    return lambda value: dict(dict.items(getattr(value, method)()))


def _is_send(value: Any) -> bool:
    has_node = inspect.getattr_static(value, "node", None) is not None
    return has_node and isinstance(value, SendProtocol) and isinstance(value.node, str)


def _is_array(value: Any) -> bool:
    return isinstance(value, getattr(sys.modules.get("numpy"), "ndarray", ()))


_WAYS: list[tuple[Callable[[Any], Any], Callable[[Any], Any]]] = [
    (lambda value: isinstance(value, enum.Enum), lambda member: member.value),
    (lambda value: isinstance(value, dict), _dict),
    (lambda value: isinstance(value, dt.datetime), _moment),
    (lambda value: shapes.is_named_tuple(type(value)), _data_from("_asdict")),
    (lambda value: shapes.value_base(type(value)), _base_value),
    (lambda value: shapes.is_model(type(value)), dump),
    (_has("model_dump"), _data_from("model_dump")),
    (_has("get_secret_value"), _secret),
    (_has("dict"), _data_from("dict")),
    (_has("_asdict"), _data_from("_asdict")),
    (_is_send, lambda send: Send(send.node, send.arg)),
    (
        dataclasses.is_dataclass,
        lambda obj: {field.name: getattr(obj, field.name) for field in dataclasses.fields(obj)},
    ),
    (_is_array, _array),
]
