"""`DynamoDBSaver` cannot list its threads, so they are found in its table."""

from typing import Any

from sealpoint.backends.generic.asking import Ask
from sealpoint.seal.rows import Address
from sealpoint.steps import Steps

_PREFIX = "CHECKPOINT_"


def addresses(saver: Any, thread_id: str | None) -> Steps[list[Address]]:
    operation, condition = "scan", {"FilterExpression": "begins_with(PK, :pk)"}
    if thread_id is not None:
        operation, condition = "query", {"KeyConditionExpression": "PK = :pk"}
    pages = yield Ask(
        saver.client.get_paginator(operation).paginate,
        TableName=saver.table_name,
        ProjectionExpression="PK, SK",
        ExpressionAttributeValues={":pk": {"S": _PREFIX + (thread_id or "")}},
        ConsistentRead=True,
        **condition,
    )
    return [
        Address(item["PK"]["S"].removeprefix(_PREFIX), *item["SK"]["S"].rpartition("#")[::2])
        for page in pages
        for item in page["Items"]
    ]
