"""An application's subclass of a value type: the base's content, plus its own attributes."""

from typing import Any

from sealpoint.codec import wire
from sealpoint.codec.kinds.attributes import Attributes, checked_attributes
from sealpoint.codec.kinds.base import Form, Malformed, ValueKind
from sealpoint.codec.wire import Record
from sealpoint.policy.names import TypeName

# Stands for the attributes of a dict that is its own `__dict__`.
_ITSELF = True


class SubclassKind(ValueKind):
    """The record is the base's, with its extra element or nil, followed by the attributes."""

    def __init__(self, cls: type, name: TypeName, base: type, form: Form) -> None:
        super().__init__(cls, name, form)
        self.base = base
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
        return self.form.load(self.cls, *self.base_content(record))

    def base_content(self, record: Record) -> list[Any]:
        """Return what the base's form loads, from a record of the base itself."""
        method = [self.form.method] if self.form.code == wire.METHOD else []
        if record[3 : 3 + len(method)] != method:
            raise Malformed
        return [self.form.checked(record[2]), *record[3 + len(method) :]]

    def parse(self, record: Record) -> tuple[list[Any], Any]:
        """Return what the base's form loads, and the attributes; None for the dict itself."""
        start = 3 + len(self._method)
        if record[3:start] != self._method:
            raise Malformed
        extra, attributes = record[start:] or (None, {})  # Stock's record ends before them.
        payload = self.form.checked(record[2])
        content = [payload] if extra is None else [payload, extra]
        if attributes is _ITSELF and issubclass(self.cls, dict) and self.cls.__dictoffset__:
            return content, None
        return content, checked_attributes(attributes)

    def _read(self, record: Record) -> Any:
        content, attributes = self.parse(record)
        obj = self.form.load(self.cls, *content)
        if attributes is None:
            obj.__dict__ = obj
        else:
            self._attributes.assign(obj, attributes)
        return obj
