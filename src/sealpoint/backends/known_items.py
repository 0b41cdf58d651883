"""Which backend a long-term store belongs to."""

from sealpoint.backends.generic.items import DYNAMODB_ITEMS, VALKEY_ITEMS
from sealpoint.backends.items import ItemBackend
from sealpoint.backends.memory.items import MEMORY_ITEMS
from sealpoint.backends.mongodb.items import MONGODB_ITEMS
from sealpoint.backends.postgres.items import POSTGRES_ITEMS
from sealpoint.backends.sqlite.items import SQLITE_ITEMS

OTHER_ITEMS = ItemBackend()

_KNOWN = (MEMORY_ITEMS, SQLITE_ITEMS, POSTGRES_ITEMS, MONGODB_ITEMS, VALKEY_ITEMS, DYNAMODB_ITEMS)
_BY_STORE = {name: each for each in _KNOWN for name in each.stores}


def item_backend_of(store: object) -> ItemBackend:
    names = (f"{cls.__module__}.{cls.__name__}" for cls in type(store).__mro__)
    return next((_BY_STORE[name] for name in names if name in _BY_STORE), OTHER_ITEMS)
