"""The options that `protect` and `protect_saver` share. Their defaults are in `protect`."""

from collections.abc import Mapping
from dataclasses import dataclass, fields, replace
from typing import Any, Self

from sealpoint.codec import settings as parse
from sealpoint.codec.events import logger
from sealpoint.codec.settings import Settings
from sealpoint.errors import ConfigError
from sealpoint.policy.allowed import import_classes
from sealpoint.policy.derive import Derivation
from sealpoint.policy.names import TypeSpec, each_spec
from sealpoint.wrappers.options import SealOptions, parse_seal_options
from sealpoint.wrappers.policy import settings_given


@dataclass(frozen=True)
class Options:
    """Checked arguments. The names of classes are resolved later, first among a graph's own."""

    base: Settings
    seal: SealOptions | None
    allow: list[TypeSpec]
    renames: dict[Any, Any]
    upgrades: dict[Any, Any]

    @classmethod
    def among(cls, given: Mapping[str, Any]) -> Self:
        """Check the arguments of `protect`, given by name."""
        if given["mode"] not in ("enforce", "report"):
            raise ConfigError('mode must be "enforce" or "report"')
        for name in ("renames", "upgrades"):
            if not isinstance(given[name], Mapping):
                raise ConfigError(f"{name} takes a dict")
        base = Settings(
            builds_everything=given["mode"] == "report",
            reports=given["mode"] == "report",
            may_import=False,
            on_blocked=given["on_blocked"],
            codecs=parse.parse_codecs(given["codecs"]),
            limits=given["limits"],
        )
        seal = parse_seal_options(
            **{field.name: given[field.name] for field in fields(SealOptions)}
        )
        allow = each_spec(given["allow"], "allow")
        return cls(base, seal, allow, dict(given["renames"]), dict(given["upgrades"]))

    def settings_for(self, derivation: Derivation) -> Settings:
        """Return the allowlist's settings for the graphs of a derivation."""
        declared = derivation.declared
        renames = parse.parse_renames(self.renames, declared.classes)
        upgrades = parse.parse_upgrades(self.upgrades, declared.classes)
        for spec in [*self.allow, *renames.values()]:
            for cls in import_classes(spec, "allow", declared.classes):
                declared.add_class(cls, "allow=")
        settings = replace(
            self.base,
            allowed=frozenset(declared.classes),
            renames=renames,
            upgrades=upgrades,
            list_channels=derivation.list_channels,
        )
        # A subgraph runs on its parent's saver, so what it was told to allow has to carry over.
        for given in settings_given(derivation):
            settings = settings.including(given)
        return settings

    def warn_of_mode(self) -> None:
        if self.base.reports:
            logger.warning(
                'mode="report" rebuilds, and so imports and calls, whatever the store names. It '
                'only logs what mode="enforce" would block.'
            )
