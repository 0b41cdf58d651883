"""What today's class says of its fields, and whether stored values fit them."""

from functools import cached_property
from typing import TYPE_CHECKING, Any

import pydantic.functional_serializers  # noqa: F401  Or a stored record could make `conform` do it.

from sealpoint.codec.kinds.base import Context, Kind, application_code
from sealpoint.codec.objects.fields import Field
from sealpoint.codec.objects.setup import is_same
from sealpoint.errors import RestoreError, is_field_like
from sealpoint.policy.names import TypeName, spell
from sealpoint.policy.safe import FRAMEWORK_OBJECTS
from sealpoint.policy.shapes import generic_parts

if TYPE_CHECKING:
    from sealpoint.codec.objects.conform import Conformer


class DescribedKind(Kind):
    allows_extra = False

    def __init__(self, cls: type, name: TypeName, context: Context) -> None:
        super().__init__(cls, name)
        self.context = context
        self.upgrade = context.upgrades.get(cls) or context.upgrades.get(generic_parts(cls)[0])
        self.is_framework = cls in FRAMEWORK_OBJECTS
        self.fields = {field.name: field for field in self.declared_fields()}

    def declared_fields(self) -> list[Field]:
        """Return the fields that are stored."""
        raise NotImplementedError

    @cached_property
    def digests(self) -> bytes:
        return b"".join(sorted(field.digest for field in self.fields.values()))

    @cached_property
    def may_validate(self) -> bool:
        """Return whether validation may run: not if stored text could choose an import."""
        from sealpoint.policy.importers import imports_by_name

        return not imports_by_name(self.cls)

    @property
    def upgrade_hint(self) -> str:
        return f"pass upgrades={{{self.name[1]}: function from its stored fields to today's}}."

    def misfit(self, name: str) -> RestoreError:
        return RestoreError(
            f"{spell(self.name)}, field {quoted([name])}: the stored value does not fit the field "
            "as it is today",
            f"To convert it, {self.upgrade_hint}",
        )

    def first_misfit(self, fields: dict[str, Any]) -> str | None:
        """Return the first field whose value has another type, and is not its default either."""
        for name, today in self.fields.items():
            if name in fields and not today.accepts(value := fields[name]):
                with application_code("A default factory", self.cls, "Make it succeed."):
                    if not (today.default and is_same(value, today.default(fields))):
                        return name
        return None

    def likeness(self, fields: dict[Any, Any]) -> tuple[int, int]:
        """Return how well a dump matches this class, to choose among the members of a union."""
        tags = [name for name, today in self.fields.items() if today.is_tag and name in fields]
        wrong_tags = sum(not self.fields[name].accepts(fields[name]) for name in tags)
        return -wrong_tags, -len(fields.keys() ^ self.fields.keys())

    def is_known(self, name: str) -> bool:
        """Return whether the class has a field of this name, stored or not."""
        return name in self.fields

    def conformed(self, fields: dict[str, Any], *, builds_unlisted: bool = False) -> dict[str, Any]:
        return {name: self.conform(name, value, builds_unlisted) for name, value in fields.items()}

    def conform(self, name: str, value: Any, builds_unlisted: bool = False) -> Any:
        """Return a plain value as what its field's annotation declares."""
        known = self.fields.get(name)
        if known is None or (known.stores_enum_values and known.accepts(value)):
            return value
        return self._conformers[builds_unlisted].conform(value, known.hint, known.owner)

    @cached_property
    def _conformers(self) -> "dict[bool, Conformer]":
        from sealpoint.codec.objects.conform import Conformer

        return {builds: Conformer(self.context, builds) for builds in (False, True)}


def quoted(names: list[str]) -> str:
    """Return stored field names for a message, without any that could be a stored value."""
    return ", ".join(f"'{name if is_field_like(name) else '...'}'" for name in names[:10])
