"""The settings that a wrapper enforces: ours, joined with what the saver's serializer was told."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from langgraph.cache.base import BaseCache
from langgraph.checkpoint.base import BaseCheckpointSaver
from langgraph.checkpoint.serde.base import CipherProtocol
from langgraph.checkpoint.serde.encrypted import EncryptedSerializer
from langgraph.pregel import Pregel

from sealpoint.backends.known import backend_of
from sealpoint.codec.serializer import settings_of
from sealpoint.codec.settings import Settings
from sealpoint.errors import ConfigError, CorruptDataError, SealpointError
from sealpoint.policy.derive import Derivation, derive, unbound
from sealpoint.seal.rows import Encoded
from sealpoint.wrappers.options import Protection
from sealpoint.wrappers.takeover import Wrapper, holdings_of, is_serializer

# Under this name a graph that waits for a host's saver keeps its `Protection`.
HOSTED_PROTECTION = "_sealpoint_hosted"


class OwnEncryptedSerializer(EncryptedSerializer):
    """The base of a sealed saver's `serde`. A wrapper of the application's may have taken it."""


def _is_encrypted(serde: Any) -> bool:
    """Tell LangGraph's class and ours from an application's subclass, which may do anything."""
    return type(serde) is EncryptedSerializer or isinstance(serde, OwnEncryptedSerializer)


def cipher_of(serde: Any) -> CipherProtocol | None:
    return serde.cipher if _is_encrypted(serde) else None


def _inside_cipher(serde: Any) -> Any:
    return serde.serde if _is_encrypted(serde) else serde


def decrypted(cipher: CipherProtocol | None, stored: Encoded) -> Encoded:
    """Undo LangGraph's `EncryptedSerializer`, if the record went through it."""
    if cipher is None or type(stored.tag) is not str or "+" not in stored.tag:
        return stored
    tag, _, name = stored.tag.partition("+")
    try:
        return Encoded(tag, cipher.decrypt(name, stored.data))
    except SealpointError:
        raise
    except Exception:
        raise CorruptDataError(
            "A record does not decrypt with the EncryptedSerializer's key",
            "Check the key (LANGGRAPH_AES_KEY). If it is right, the record is damaged.",
        ) from None


def own_settings(store: object, *, is_sealed: bool) -> list[Settings]:
    """Return the settings of each serializer in a saver or a cache. Raise if one has none."""
    holdings = holdings_of(store)
    found = [wrapper.protection.allowlist for wrapper in holdings.wrappers]
    for serde, owner in holdings.serializers:
        serde = _inside_cipher(serde)
        if settings := settings_of(serde):
            found.append(replace(settings, on_blocked="raise"))
        elif not (is_sealed and backend_of(owner).is_own_serializer(serde)):
            raise _foreign_serializer(owner, serde)
    for each in holdings.stores:
        if (serde := getattr(each, "serde", None)) is not None and not is_serializer(serde):
            raise _foreign_serializer(each, serde)
    return found


def check_takes_allowlist(store: object, serde: object) -> None:
    """Raise unless a serializer that a saver is about to be given can take an allowlist."""
    if settings_of(_inside_cipher(serde)) is None:
        raise _foreign_serializer(store, serde)


def standalone_settings(saver: object) -> Settings:
    """Return the settings of the saver that stores the rows, for a seal without `protect`."""
    own_settings(saver, is_sealed=True)
    holdings = holdings_of(saver)
    innermost = holdings.wrappers or holdings.leaves
    return next(iter(own_settings(innermost[0], is_sealed=True)), Settings())


def _foreign_serializer(store: object, serde: object) -> ConfigError:
    fix = "Leave out its serde= argument, and store your own classes through "
    fix += "codecs=[sealpoint.Codec(...)]."
    if backend_of(store).is_own_serializer(serde):
        backend_of(store).check_sealable(store)
        fix = "Pass keys=sealpoint.Keyring.from_env(), and accept_unsealed=True if it has threads "
        fix += "already: the saver then handles only sealed text."
    name = getattr(serde, "__name__", type(serde).__name__)
    return ConfigError(
        f"{type(store).__name__} has the serializer {name}, which cannot take an allowlist", fix
    )


def joined_with_own(settings: Settings, store: object, *, is_sealed: bool) -> Settings:
    """Return `protect`'s settings, plus what a saver or a cache was explicitly told."""
    for own in own_settings(store, is_sealed=is_sealed):
        if own.pickle_fallback or own.hook:
            what = "a custom __unpack_ext_hook__" if own.hook else "pickle_fallback"
            raise ConfigError(
                f"The serializer of {type(store).__name__} has {what}, which bypasses any "
                "allowlist",
                "Remove it, and store such classes through codecs=[sealpoint.Codec(...)].",
            )
        settings = settings.including(own)
    return settings.with_names_imported()


def protections_of(protected: object) -> list[Protection]:
    """Return what a graph, a saver or a cache enforces. The list is empty if it is unprotected.

    It has several entries only for an application's wrapper that holds several sealed savers.
    """
    if isinstance(graph := unbound(protected), Pregel):
        found = protections_of(graph.checkpointer)
        return found or [each for each in [vars(graph).get(HOSTED_PROTECTION)] if each]
    if not isinstance(protected, BaseCheckpointSaver | BaseCache):
        return []
    if not isinstance(protected, Wrapper):
        holdings = holdings_of(protected)
        return (
            []
            if holdings.leaves
            else [p for each in holdings.wrappers for p in protections_of(each)]
        )
    own = protected.protection
    inside = [] if own.seal else protections_of(protected.original)
    if inside and all(each.seal for each in inside):
        return [replace(own, seal=each.seal) for each in inside]
    return [own]


def protection_of(protected: object) -> Protection | None:
    """Return what a graph, a saver or a cache enforces, or None if it is unprotected."""
    return next(iter(protections_of(protected)), None)


def settings_given(derivation: Derivation) -> Iterator[Settings]:
    """Yield the allowlist of each graph that is protected or sealed already, the root included."""
    return (
        each.allowlist for graph in derivation.graphs.values() for each in protections_of(graph)
    )


def enforced_settings(graph: object) -> Settings:
    """Return what a load of a graph enforces, or would once the graph is protected.

    `trusts` says whether it trusts the records that were sealed under `trust_sealed`.
    """
    derivation = derive(graph)
    settings = Settings(allowed=frozenset(derivation.declared.classes), may_import=False)
    root = getattr(graph, "checkpointer", None)
    holdings = holdings_of(root) if hasattr(root, "serde") else None
    inside = [wrapper.protection.allowlist for wrapper in holdings.wrappers] if holdings else []
    for given in [*settings_given(derivation), *inside]:
        settings = settings.including(given)
    for serde, _ in holdings.serializers if holdings else ():
        if own := settings_of(_inside_cipher(serde)):
            settings = settings.including(own)
    protection = protection_of(graph)
    trusts = bool(protection and protection.seal and protection.seal.trust_sealed)
    return replace(settings.with_names_imported(), trusts=trusts)
