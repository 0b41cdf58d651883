"""The savers for MySQL and MariaDB inline scalars as JSON, as that for Postgres does.

They also load a checkpoint's values as one text, which a seal makes a third longer.
"""

from typing import Any

from sealpoint.backends.postgres.saver import POSTGRES

# MariaDB cuts a checkpoint's values off at 1 MB by default. To MySQL this is a comment.
_NO_CUT = "/*M! SET STATEMENT group_concat_max_len = 1073741824 FOR */"


class _Reads:
    __slots__ = ()

    def _select_sql(self, where: str) -> str:
        return f"{_NO_CUT} {super()._select_sql(where)}"  # type: ignore[misc]


class SyncOverrides(_Reads):
    __slots__ = ()

    def put(self: Any, config: Any, checkpoint: Any, metadata: Any, new_versions: Any) -> Any:
        checkpoint, new_versions = POSTGRES.plain_for_saver(checkpoint, new_versions)
        return super().put(config, checkpoint, metadata, new_versions)  # type: ignore[misc]


class AsyncOverrides(_Reads):
    __slots__ = ()

    async def aput(
        self: Any, config: Any, checkpoint: Any, metadata: Any, new_versions: Any
    ) -> Any:
        checkpoint, new_versions = POSTGRES.plain_for_saver(checkpoint, new_versions)
        return await super().aput(config, checkpoint, metadata, new_versions)  # type: ignore[misc]
