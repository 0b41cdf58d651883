"""Whose thread it is, where each tenant has keys of its own."""

from typing import NamedTuple

from langchain_core.runnables import RunnableConfig

from sealpoint.errors import ConfigError
from sealpoint.keys.keyring import Key
from sealpoint.keys.provider import root_of
from sealpoint.seal.rows import Address
from sealpoint.steps import Steps, WithKeys
from sealpoint.wrappers.sealed.reading import Reader


class _Claim(NamedTuple):
    """Who has a thread that exists, and with which of their keys, if it is sealed with one."""

    tenant: str | None
    key_id: str | None


class Tenants:
    """A thread belongs to the tenant whose key sealed it. Without tenants, all of this is idle."""

    def __init__(self, reader: Reader) -> None:
        self._reader = reader

    def named_by(self, config: RunnableConfig | None) -> str | None:
        tenant_of = self._reader.tenant_of
        return tenant_of(config) if tenant_of and config else None

    def may_see(self, config: RunnableConfig | None, owner: str | None) -> bool:
        return owner is None or self.named_by(config) in (None, owner)

    def check(self, config: RunnableConfig | None, owner: str | None) -> None:
        if not self.may_see(config, owner):
            raise ConfigError(
                "The thread belongs to another tenant than the config names",
                "Check the thread id and the tenant. Two tenants cannot share a thread id.",
            )

    def writing_key(self, config: RunnableConfig | None, at: Address) -> Steps[Key]:
        """The key for a record at a checkpoint, or for its child."""
        if self._reader.tenant_of is None:
            key: Key = yield WithKeys(self._reader.options.keys.writing_key, None)
        else:
            key = yield self._key_under(config, (yield from self._claim(config, at)))
        return key

    def _key_under(self, config: RunnableConfig | None, claim: _Claim | None) -> WithKeys:
        keys, owner = self._reader.options.keys, claim.tenant if claim else None
        self.check(config, owner)
        if claim and claim.key_id:
            # After an erasure the tenant would get a new key, and a run that was under way would
            # carry the erased state over to it. So a thread stays with the key that it has.
            return WithKeys(keys.key, claim.key_id)
        if tenant := owner or self.named_by(config):
            return WithKeys(keys.writing_key, tenant)
        if claim and (root := root_of(keys)):  # It is from before there were tenants.
            return WithKeys(root.writing_key, None)
        raise ConfigError(
            "A new thread needs a tenant, and the config names none",
            "Pass the config that the tenant_of of your TenantKeys finds a tenant in.",
        )

    def owner(self, config: RunnableConfig | None, at: Address) -> Steps[str | None]:
        """None for a new thread, and for one from before there were tenants."""
        claim = yield from self._claim(config, at)
        return claim.tenant if claim else None

    def _claim(self, config: RunnableConfig | None, at: Address) -> Steps[_Claim | None]:
        """None for a new thread."""
        if facts := self._reader.recall.ownership(at):
            return _Claim(facts.tenant, facts.tenant_key_id)
        claim = None
        for namespace in dict.fromkeys(("", at.namespace)):
            where = Address(at.thread_id, namespace, None)
            if newest := (yield from self._reader.fetch(config, where, ())):
                if newest.record and (key := newest.record.key).tenant:
                    return _Claim(key.tenant, key.id)
                if (claim := _Claim(self._reader.owner(newest), None)).tenant:
                    break
        return claim
