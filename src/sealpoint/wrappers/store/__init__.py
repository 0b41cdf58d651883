"""The seal on LangGraph's long-term store."""

from sealpoint.wrappers.store.sealed import SealedStore

__all__ = ["SealedStore"]
