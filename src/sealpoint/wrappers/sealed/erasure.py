"""Telling a tenant's erasure from an edited key id, which the store is free to pick."""

from sealpoint.errors import UnknownKeyError
from sealpoint.seal import gate
from sealpoint.seal.witness import WitnessEntry
from sealpoint.steps import Steps, WithKeys
from sealpoint.wrappers.sealed.parts import Parts


def confirm_erasure(
    parts: Parts, error: UnknownKeyError, tenant: str | None, entry: WitnessEntry | None
) -> Steps[None]:
    """Raise if the error says `erased`, and the caller or the witness knows better."""
    keys = parts.options.keys
    if error.erased and (yield WithKeys(gate.is_false_erasure, keys, error.key_id, tenant, entry)):
        raise gate.false_erasure().locate(error.thread_id, error.checkpoint_id) from None
