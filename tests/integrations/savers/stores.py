"""Third-party savers, and their raw rows."""

import json
import uuid
from base64 import b64decode, b64encode
from contextlib import closing
from urllib.parse import urlsplit

import boto3
import fakeredis
import pymysql
import valkey.asyncio
from langgraph.checkpoint.mysql.aio import AIOMySQLSaver
from langgraph.checkpoint.mysql.pymysql import PyMySQLSaver
from langgraph_checkpoint_aws import AsyncValkeySaver, DynamoDBSaver, ValkeySaver
from valkey import Valkey

from tests.integrations.savers import redis_index
from tests.support.own_savers import AnyStore, repacked, unpacked

SESSION = boto3.Session("testing", "testing")


class ValkeyStore(AnyStore):
    def __init__(self, url, variant=""):
        super().__init__(variant)
        self.url, self.client = url, self.exits.enter_context(Valkey.from_url(url))
        self.client.flushall()

    def _saver(self, ttl=None):
        if self.is_async:
            return self.enter_async(AsyncValkeySaver.from_conn_string(self.url, ttl_seconds=ttl))
        return ValkeySaver(self.client, ttl=ttl)

    def idle(self, saver):
        return AsyncValkeySaver(valkey.asyncio.from_url(self.url)) if self.is_async else saver

    def snapshot(self):
        return {key: self._row(key) for key in sorted(map(bytes.decode, self.client.keys()))}

    def _row(self, key):
        if key.startswith("thread:"):
            return list(map(bytes.decode, self.client.lrange(key, 0, -1)))
        return self._with_payloads(
            json.loads(self.client.get(key)),
            lambda tag, text: unpacked(tag, b64decode(text)),
            lambda text: json.loads(b64decode(text)),
        )

    def _with_payloads(self, row, convert, metadata):
        if type(row) is list:
            return [write | {"value": convert(write["type"], write["value"])} for write in row]
        checkpoint = convert(row["type"], row["checkpoint"])
        return row | {"checkpoint": checkpoint, "metadata": metadata(row["metadata"])}

    def write(self, key, row):
        self.remove(key)
        if key.startswith("thread:"):
            self.client.rpush(key, *row)
            return
        encoded = self._with_payloads(
            row,
            lambda tag, value: b64encode(repacked(tag, value)).decode(),
            lambda value: b64encode(json.dumps(value).encode()).decode(),
        )
        self.client.set(key, json.dumps(encoded))

    def remove(self, key):
        self.client.delete(key)


class DynamoStore(AnyStore):
    is_slow = True

    def __init__(self, url, variant=""):
        super().__init__(variant)
        self.reach = {"endpoint_url": url, "region_name": "us-east-1"}
        self.client = self.exits.enter_context(closing(SESSION.client("dynamodb", **self.reach)))
        self.table = {"TableName": f"t{uuid.uuid4().hex}"}
        keys = {"PK": "HASH", "SK": "RANGE"}
        self.client.create_table(
            **self.table,
            KeySchema=[{"AttributeName": name, "KeyType": kind} for name, kind in keys.items()],
            AttributeDefinitions=[{"AttributeName": name, "AttributeType": "S"} for name in keys],
            BillingMode="PAY_PER_REQUEST",
        )

    def _saver(self, ttl=None):
        saver = DynamoDBSaver(self.table["TableName"], SESSION, ttl_seconds=ttl, **self.reach)
        self.exits.callback(saver.client.close)
        return saver

    def snapshot(self):
        pages = self.client.get_paginator("scan").paginate(**self.table)
        items = {(i["PK"]["S"], i["SK"]["S"]): i for page in pages for i in page["Items"]}
        return {key: self._with_payload(item, unpacked) for key, item in items.items()}

    def _with_payload(self, item, change):
        if "payload" not in item or item["payload"]["B"] == b"":
            return item
        return item | {"payload": {"B": change("msgpack", item["payload"]["B"])}}

    def write(self, key, row):
        self.client.put_item(**self.table, Item=self._with_payload(row, repacked))

    def remove(self, key):
        self.client.delete_item(**self.table, Key={"PK": {"S": key[0]}, "SK": {"S": key[1]}})


class MariaStore(AnyStore):
    KEYS = {  # noqa: RUF012
        "checkpoints": ("thread_id", "checkpoint_ns", "checkpoint_id"),
        "checkpoint_blobs": ("thread_id", "checkpoint_ns", "channel", "version"),
        "checkpoint_writes": ("thread_id", "checkpoint_ns", "checkpoint_id", "task_id", "idx"),
    }

    def __init__(self, url, variant=""):
        super().__init__(variant)
        self.url, parts = url, urlsplit(url)
        reach = {"host": parts.hostname, "port": parts.port, "user": parts.username}
        connection = pymysql.connect(**reach, database=parts.path[1:], autocommit=True)
        self.db = self.exits.enter_context(connection).cursor(pymysql.cursors.DictCursor)
        PyMySQLSaver(connection).setup()
        for table in self.KEYS:
            self.db.execute(f"DELETE FROM {table}")

    def _saver(self):
        if self.is_async:
            return self.enter_async(AIOMySQLSaver.from_conn_string(self.url))
        return self.exits.enter_context(PyMySQLSaver.from_conn_string(self.url))

    def snapshot(self):
        found = {}
        for table, names in self.KEYS.items():
            self.db.execute(f"SELECT * FROM {table}")
            for row in self.db.fetchall():
                found[table, *map(row.get, names)] = self._with_payloads(row, unpacked, json.loads)
        return found

    def _with_payloads(self, row, convert, text):
        if "blob" in row:
            return row | {"blob": convert(row["type"], row["blob"])}
        return row | {name: text(row[name]) for name in ("checkpoint", "metadata")}

    def write(self, key, row):
        row = self._with_payloads(row, repacked, json.dumps)
        assignments = ", ".join(f"`{name}` = %s" for name in row)
        self.db.execute(f"REPLACE INTO {key[0]} SET {assignments}", list(row.values()))

    def remove(self, key):
        where = " AND ".join(f"{name} = %s" for name in self.KEYS[key[0]])
        self.db.execute(f"DELETE FROM {key[0]} WHERE {where}", key[1:])


class RedisStore(AnyStore):
    works_without_keys = False

    def __init__(self, variant=""):
        super().__init__(variant)
        self.exits.enter_context(redis_index.merging_into_nothing())
        self.server = fakeredis.FakeServer()
        self.client = fakeredis.FakeRedis(server=self.server)

    def _saver(self, ttl=None):
        options = {"ttl": ttl and {"default_ttl": ttl / 60}}
        if self.is_async:
            client = fakeredis.FakeAsyncRedis(server=self.server)
            saver = redis_index.AsyncSaver(self.client, redis_client=client, **options)
            return self.enter_async(saver)
        saver = redis_index.Saver(redis_client=self.client, **options)
        saver.setup()
        return saver

    def snapshot(self):
        return {key: self._row(key) for key in sorted(map(bytes.decode, self.client.keys()))}

    def _row(self, key):
        if key.startswith("checkpoint_latest:"):
            return self.client.get(key).decode()
        if not key.startswith("checkpoint"):
            return [(k.decode(), n) for k, n in self.client.zrange(key, 0, -1, withscores=True)]
        row = self.client.json().get(key)
        if row.get("type") == "json":
            row["blob"] = json.loads(b64decode(row["blob"]))
        return row | ({"metadata": json.loads(row["metadata"])} if "metadata" in row else {})

    def write(self, key, row):
        self.remove(key)
        if type(row) is str:
            self.client.set(key, row)
        elif type(row) is list:
            self.client.zadd(key, dict(row))
        else:
            if row.get("type") == "json":
                row = row | {"blob": b64encode(json.dumps(row["blob"]).encode()).decode()}
            row = row | ({"metadata": json.dumps(row["metadata"])} if "metadata" in row else {})
            self.client.json().set(key, "$", row)

    def remove(self, key):
        self.client.delete(key)

    def planted(self, cls):
        name = [*cls.__module__.split("."), cls.__name__]
        return {"lc": 2, "type": "constructor", "id": name, "kwargs": {}}
