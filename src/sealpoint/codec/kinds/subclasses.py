"""An application's subclass of a value type: the base's content, plus its own attributes."""

import types
from typing import Any

from sealpoint.codec import wire
from sealpoint.codec.kinds.attributes import Attributes
from sealpoint.codec.kinds.base import Form, Malformed, ValueKind, expect
from sealpoint.codec.wire import Record
from sealpoint.policy.names import TypeName

# Stands for the attributes of a dict that is its own `__dict__`.
_ITSELF = True


def is_pure_python(cls: type, base: type) -> bool:
    """A subclass written in C may hold state that no attribute shows."""
    return not any(
        isinstance(vars(parent).get("__new__"), types.BuiltinFunctionType)
        for parent in cls.__mro__
        if parent not in base.__mro__
    )


class SubclassKind(ValueKind):
    """The record is the base's, with its extra element or nil, followed by the attributes."""

    def __init__(self, cls: type, name: TypeName, base: type, form: Form) -> None:
        super().__init__(cls, name, form)
        self.base = base
        self._read_as_base = self.read
        self._attributes = Attributes(cls, base)
        self.code = wire.METHOD if form.flattened else form.code
        self._method = [form.method] if self.code == wire.METHOD else []
        self.write = self._write
        self.read = self._read

    def _write(self, obj: Any) -> Record:
        payload, *extra = self.form.dump(obj)
        if getattr(obj, "__dict__", None) is obj:
            return [*self.name, payload, *self._method, *(extra or [None]), _ITSELF]
        inherited: Any = ()
        if self.base.__dictoffset__ and not self.form.flattened:
            inherited = vars(self.form.load(self.cls, payload, *extra))
        attributes = self._attributes.read(obj, inherited)
        return [*self.name, payload, *self._method, *(extra or [None]), attributes]

    def read_carried(self, record: Record) -> Any:
        return self._read_as_base(record)

    def _read(self, record: Record) -> Any:
        start = 3 + len(self._method)
        if record[3:start] != self._method:
            raise Malformed
        extra, attributes = record[start:] or (None, {})  # Stock's record ends before them.
        payload = self.form.checked(record[2])
        obj = self.form.load(self.cls, payload, *([] if extra is None else [extra]))
        if attributes is _ITSELF and isinstance(obj, dict):
            obj.__dict__ = obj
        else:
            self._attributes.assign(obj, expect(attributes, dict))
        return obj
