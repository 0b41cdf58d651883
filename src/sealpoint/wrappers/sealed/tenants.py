"""Whose thread it is, where each tenant has keys of its own."""

from langchain_core.runnables import RunnableConfig

from sealpoint.errors import ConfigError
from sealpoint.keys.keyring import Key
from sealpoint.seal.stored import Address
from sealpoint.steps import Steps, WithKeys
from sealpoint.wrappers.sealed.reading import Reader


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
        tenant = None
        if self._reader.tenant_of is not None:
            self.check(config, owner := (yield from self.owner(config, at)))
            tenant = owner or self.named_by(config)
            if tenant is None:
                raise ConfigError(
                    "A new thread needs a tenant, and the config names none",
                    "Pass the config that the tenant_of of your TenantKeys finds a tenant in.",
                )
        key: Key = yield WithKeys(self._reader.options.keys.writing_key, tenant)
        return key

    def owner(self, config: RunnableConfig | None, at: Address) -> Steps[str | None]:
        """None for a new thread."""
        recall = self._reader.recall
        facts = recall.known(at).facts
        if owner := (facts and facts.tenant) or recall.owner(at.thread_id):
            return owner
        for namespace in dict.fromkeys(("", at.namespace)):
            newest = yield from self._reader.fetch(
                config, Address(at.thread_id, namespace, None), ()
            )
            if newest and (owner := self._reader.owner(newest)):
                return owner
        return None
