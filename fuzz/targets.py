"""What is fuzzed. Each target takes bytes; it catches the errors that its subject may raise,
and no other may come out. Nothing may be imported, and no unlisted class may be built.
"""

import logging
import sqlite3
import sys
import tempfile
import warnings
from collections.abc import Callable
from contextlib import closing, suppress
from pathlib import Path
from typing import NamedTuple

from langgraph.checkpoint.serde.jsonplus import JsonPlusSerializer as Stock

from sealpoint import Keyring, SealpointError

import refund_app
from fuzz import mutations, sealed
from fuzz.scanner import scan_rows
from tests.support.graphs import DATA, Canary, strict
from tests.support.keys import fake_kms
from tests.support.values import CLASSES, cases

ALLOWED = [*CLASSES, refund_app.Customer, refund_app.Address, refund_app.Refund, refund_app.Reason]
SERIALIZERS = [strict(*ALLOWED), strict(*ALLOWED, on_blocked="data")]
KEYS = Keyring.generate()


def msgpack_seeds():
    seeds = [Stock().dumps_typed([Canary()])[1]]
    for value in cases().values():
        for part in value if type(value) is list else [value]:
            for serde in SERIALIZERS[0], Stock():
                with suppress(TypeError):
                    seeds.append(serde.dumps_typed([part])[1])
    return seeds


def json_seeds():
    uri = f"{(DATA / 'stores/checkpoint-1.0.6.sqlite').as_uri()}?immutable=1"
    with closing(sqlite3.connect(uri, uri=True)) as db:
        query = "SELECT value FROM writes UNION SELECT checkpoint FROM checkpoints"
        return [data for (data,) in db.execute(query)]


def decode(tag):
    def run(data):
        for serde in SERIALIZERS:
            with suppress(SealpointError):
                serde.loads_typed((tag, data))

    return run


def parse_keyring(data):
    # A mutated URI must not send a real client anywhere.
    with fake_kms(fuzz=bytes(32)), suppress(SealpointError):
        Keyring.parse(data)


def keyring_seeds():
    with tempfile.TemporaryDirectory() as folder, fake_kms(fuzz=bytes(32)):
        for name, kms in ("bare", None), ("wrapped", "hcvault://127.0.0.1:1/transit/keys/fuzz"):
            KEYS.add().wrap(kms).save(Path(folder, name))
        return [path.read_bytes() for path in sorted(Path(folder).iterdir())]


class Target(NamedTuple):
    run: Callable
    seeds: Callable
    mutate: Callable


TARGETS = {
    "msgpack": Target(decode("msgpack"), msgpack_seeds, mutations.of_msgpack),
    "json": Target(decode("json"), json_seeds, mutations.of_json),
    "sealed": Target(sealed.open_record, sealed.record_seeds, mutations.of_bytes),
    "headers": Target(sealed.check_header, sealed.header_seeds, mutations.of_msgpack),
    "scanner": Target(scan_rows, lambda: msgpack_seeds() + json_seeds(), mutations.of_either),
    "keyring": Target(parse_keyring, keyring_seeds, mutations.of_json),
}


def warmed_up(target):
    """The target's seeds, once it has run on them and imported all that honest data needs."""
    seeds = target.seeds()
    for seed in seeds:
        check(target, seed, may_import=True)
    return seeds


def check(target, data, may_import=False):
    Canary.built.clear()
    modules = len(sys.modules)
    logging.disable()
    try:
        with warnings.catch_warnings(action="ignore"):
            target.run(data)
    finally:
        logging.disable(logging.NOTSET)
    # The codec loads its own rarer modules on need; tests/test_worker_imports.py holds it to those.
    expected = ("encodings.", "sealpoint.codec.", "sealpoint.policy.")
    imported = [name for name in list(sys.modules)[modules:] if not name.startswith(expected)]
    assert may_import or not imported, imported
    assert not Canary.built
