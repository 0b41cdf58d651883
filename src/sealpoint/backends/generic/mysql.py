"""The savers for MySQL and MariaDB inline scalars as JSON, as that for Postgres does."""

from typing import Any

from sealpoint.backends.postgres.saver import POSTGRES


class SyncWrites:
    __slots__ = ()

    def put(self: Any, config: Any, checkpoint: Any, metadata: Any, new_versions: Any) -> Any:
        checkpoint, new_versions = POSTGRES.plain_for_saver(checkpoint, new_versions)
        return super().put(config, checkpoint, metadata, new_versions)  # type: ignore[misc]


class AsyncWrites:
    __slots__ = ()

    async def aput(
        self: Any, config: Any, checkpoint: Any, metadata: Any, new_versions: Any
    ) -> Any:
        checkpoint, new_versions = POSTGRES.plain_for_saver(checkpoint, new_versions)
        return await super().aput(config, checkpoint, metadata, new_versions)  # type: ignore[misc]
