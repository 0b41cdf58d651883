"""Objects that SQLAlchemy maps to rows: SQLModel's tables, and mapped dataclasses.

Such an object is unusable without the state that its constructor attaches. That state is never
stored. It is made anew, outside any session: detached if the object had a row, else transient.
"""

import sys
from collections.abc import Collection
from typing import Any

from sealpoint.codec.kinds.base import expect
from sealpoint.codec.kinds.expansion import check_expansion
from sealpoint.codec.objects.records import DataclassKind
from sealpoint.codec.objects.state import ObjectState
from sealpoint.codec.wire import Record

STATE = "_sa_instance_state"


def relationships(cls: type) -> Any:
    return sys.modules["sqlalchemy.orm"].class_mapper(cls).relationships


def loaded_values(obj: Any, names: Any) -> dict[str, Any]:
    """Return an object's loaded values. Only expired columns are fetched, as by stock."""
    state, links = vars(obj).get(STATE), relationships(type(obj))
    expired = state.expired_attributes if state and state.session else ()
    values = {
        n: getattr(obj, n) for n in names if n in vars(obj) or (n in expired and n not in links)
    }
    # A collection's class is SQLAlchemy's, and refers back to its owner.
    for name in values.keys() & links.keys():
        base = next((b for b in (list, set, dict) if isinstance(values[name], b)), None)
        values[name] = base(values[name]) if base else values[name]
    return values


def notes_on(obj: Any) -> dict[str, Any]:
    """Return the primary key and the unflushed changes of an object that has a row."""
    state, links = vars(obj).get(STATE), relationships(type(obj))
    if state is None or state.identity is None or state.was_deleted:
        return {}
    changes: dict[str, Any] = dict.fromkeys(sorted(state.committed_state))
    for name in changes:
        if name in links and links[name].uselist and name in vars(obj):
            history = state.attrs[name].history
            added = set(map(id, history.added))
            positions = [at for at, item in enumerate(_items(vars(obj)[name])) if id(item) in added]
            changes[name] = [positions, list(history.deleted)]
    return {"row": [list(state.identity), changes]}


def attach_state(obj: Any, notes: dict[str, Any]) -> None:
    """Hand the values in an object's `__dict__` over to SQLAlchemy, which validates no column."""
    orm, attributes = sys.modules["sqlalchemy.orm"], vars(obj)
    mapper = orm.class_mapper(type(obj))
    values = {name: attributes.pop(name) for name in list(attributes) if name in mapper.attrs}
    check_expansion([notes.get("row"), *(values[n] for n in values if n in mapper.relationships)])
    attributes.pop(STATE, None)
    mapper.class_manager.setup_instance(obj)
    identity, changes = notes.get("row") or (None, dict.fromkeys(values))
    if identity is not None:
        for column, value in zip(mapper.primary_key, expect(identity, list), strict=True):
            attributes[mapper.get_property_by_column(column).key] = value
        orm.make_transient_to_detached(obj)
    for name, value in values.items():
        if name not in mapper.relationships:
            orm.attributes.set_committed_value(obj, name, value)
            if name in changes:
                orm.attributes.flag_modified(obj, name)
        elif name not in changes:
            orm.attributes.set_committed_value(obj, name, _items(value))
        else:
            if change := changes[name]:
                added, removed = set(change[0]), change[1]
                kept = [item for at, item in enumerate(_items(value)) if at not in added]
                orm.attributes.set_committed_value(obj, name, kept + removed)
            orm.attributes.set_attribute(obj, name, value)


def _items(collection: Any) -> Any:
    return list(collection.values()) if isinstance(collection, dict) else collection


class MappedDataclassKind(DataclassKind):
    """A dataclass whose fields are SQLAlchemy's descriptors, with values in the `__dict__`."""

    def write_fully(self, obj: Any, awkward: Collection[str] = ()) -> Record:
        fields = loaded_values(obj, [name for name in self.fields if name not in awkward])
        others = {STATE, *self.fields, *awkward, *relationships(self.cls).keys()}
        return self.record(
            fields,
            self.stamp,
            absent=[name for name in self.fields if name not in fields],
            attributes=self.attributes.read(obj, others),
            **notes_on(obj),
        )

    def can_do_without(self, obj: Any, name: str) -> bool:
        return False

    def can_spare(self, obj: Any, name: str) -> bool:
        return name not in self.fields or name in relationships(self.cls)

    def assemble(self, stored: ObjectState) -> Any:
        obj = self._new(self.cls)
        self.attributes.assign(obj, stored.notes.get("attributes", {}))
        vars(obj).update(stored.fields)
        attach_state(obj, stored.notes)
        return obj

    def construct(self, fields: dict[str, Any]) -> Any:
        return self.assemble_with_defaults(self.conformed(fields))
