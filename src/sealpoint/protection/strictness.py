"""Refusing a saver that would run a graph under weaker settings than the graph was given."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from langchain_core.runnables import RunnableConfig

from sealpoint._langgraph import behind_adapter
from sealpoint.errors import ConfigError
from sealpoint.protection.recent import WrapperCache
from sealpoint.protection.wiring import wrapper_for
from sealpoint.wrappers.options import Protection
from sealpoint.wrappers.policy import protections_of
from sealpoint.wrappers.saver import SaverWrapper

Requirement = Sequence[Protection]
"""What one graph was given. A saver has to match any one entry, and most graphs have just one."""


class Requirements:
    """What a graph and its protected subgraphs ask of the saver that they run on."""

    def __init__(self, own: Requirement, of_subgraphs: Sequence[Requirement]) -> None:
        self.own, self._all = own, [own, *of_subgraphs]
        self._checked = WrapperCache(self._check)
        self._narrowed = WrapperCache(self._narrow)

    def checked(self, saver: Any) -> Any:
        """Return the saver, or raise unless it is at least as strict as each graph's own."""
        self._checked(behind_adapter(saver))
        return saver

    def for_outermost(self, saver: Any) -> Any:
        """Return a checked saver under the graph's own allowlist, unless it is a host's.

        A saver that is lent by another graph lists that graph's classes, which this one may not.
        """
        self.checked(saver)
        is_hosts = not isinstance(saver, SaverWrapper) or saver.early_wrapper is not None
        return saver if is_hosts else self._narrowed(saver)

    def check_tenant(self, saver: Any, config: RunnableConfig) -> None:
        """Raise if the saver takes a run for another tenant's than the graph's own keys do.

        Two `tenant_of` functions can be compared only by their answers.
        """
        if not all(each.seal for each in self.own):
            return
        from sealpoint.keys.provider import tenant_finder

        def finders(protections: Sequence[Protection]) -> list[Any]:
            return [tenant_finder(each.seal.keys) for each in protections if each.seal]

        if not all(own := finders(self.own)):
            return
        for offered in finders(enforced_by(behind_adapter(saver))):
            if offered not in own and all(find(config) != offered(config) for find in own):
                raise self._refusal(saver, ["has a tenant_of that names another tenant"])

    def _check(self, saver: Any) -> Any:
        offered = enforced_by(saver)
        if not offered or not offered[0].is_protected:
            raise self._refusal(saver, ["is not protected"])
        for required in self._all:
            if found := weaknesses(offered, required):
                raise self._refusal(saver, found)
        return saver

    def _narrow(self, saver: SaverWrapper) -> SaverWrapper:
        own, lent = self.own[0].allowlist, saver.protection.allowlist
        searchable = _searchable(protections_of(saver)) - _searchable(self.own)
        if searchable and self.own[0].seal:
            raise self._refusal(saver, [f"leaves the metadata key {min(searchable)!r} readable"])
        is_within = lent.allowed <= own.allowed and lent.json_allowed <= own.json_allowed
        has_own_codecs = all(codec in own.codecs for codec in lent.codecs)
        if is_within and has_own_codecs and lent.limits == own.limits:
            return saver
        return wrapper_for(saver, replace(saver.protection, allowlist=own))

    def _refusal(self, saver: object, found: list[str]) -> ConfigError:
        is_sealed = any(each.seal for required in self._all for each in required)
        keys = ", with the keys" if is_sealed else ""
        return ConfigError(
            f"A protected graph is running on its parent's or host's {type(saver).__name__}, which "
            f"{' and '.join(found)}",
            f"Protect the outermost graph{keys}, and with settings as strict as those of each "
            "graph in it. Under a host, write protect(graph, hosted=True), or give the host a "
            f"saver from protect_saver(saver, graphs){keys}.",
        )


def enforced_by(saver: object) -> list[Protection]:
    """Return what one of sealpoint's savers enforces, and load no graph to find out."""
    if not isinstance(saver, SaverWrapper):
        return []
    return protections_of(saver.early_wrapper or saver)


def weaknesses(offered: Sequence[Protection], required: Requirement) -> list[str]:
    """Return each way in which any of `offered` is less strict than a requirement."""
    found: list[str] = []
    for each in offered if required else ():
        alternatives = [each.weaknesses(one) for one in required]
        closest = min(alternatives, key=len)
        found += closest
    return list(dict.fromkeys(found))


def _searchable(protections: Sequence[Protection]) -> set[str]:
    return {key for each in protections if each.seal for key in each.seal.searchable}
