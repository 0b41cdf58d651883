"""What someone who holds the store can do to it, and what each such edit amounts to."""

import copy
from dataclasses import dataclass
from uuid import UUID

from langgraph.checkpoint.base.id import uuid6
from langgraph.checkpoint.serde.jsonplus import JsonPlusSerializer as Stock

from fuzz.tampering.reads import Address, address_of
from fuzz.tampering.world import THREADS
from tests.support.stores import thread

FORGED = "FORGED"
_KEY_COLUMNS = {
    "checkpoints": ("thread_id", "checkpoint_ns", "checkpoint_id"),
    "values": ("thread_id", "checkpoint_ns", "channel", "version"),
    "writes": ("thread_id", "checkpoint_ns", "checkpoint_id", "task_id", "idx"),
}
_KEY_ID = slice(2, 10)


def by_key(snapshot):
    return {
        (table, *(row[column] for column in _KEY_COLUMNS[table])): row
        for table, rows in snapshot.items()
        for row in rows
    }


def _in_order(rows):
    """Sort rows by what a seed decides. Task ids and versions are random."""

    def order(row):
        where = row.get("checkpoint_id") or row["version"].partition(".")[0]
        what = row.get("task_path", ""), row.get("channel", ""), row.get("idx", 0)
        return row["thread_id"], where, row["checkpoint_ns"].partition(":")[0], what

    return sorted(rows, key=order)


def _label(row):
    columns = "thread_id", "checkpoint_ns", "checkpoint_id", "version", "task_id", "idx", "channel"
    return " ".join(str(row[column]) for column in columns if column in row)


class Editor:
    """Each public method makes one edit to `tables`, and says what it did."""

    def __init__(self, world, rng):
        self._world, self._store, self._rng = world, world.store, rng
        self.tables = {
            table: _in_order(rows) for table, rows in copy.deepcopy(world.snapshots[-1]).items()
        }

    def _pick(self, table=None, tables=None):
        """Return a table and one of its rows. The newest matter most, so they come up more."""
        tables = tables or self.tables
        table = table or self._rng.choice([name for name in sorted(tables) if tables[name]])
        rows = _in_order(tables[table])
        name = self._rng.choice(rows)["thread_id"]
        rows = [row for row in rows if row["thread_id"] == name]
        return table, self._rng.choice(rows[-6:] if self._rng.random() < 0.5 else rows)

    def _group(self, row):
        """Return the columns that select the row's task, checkpoint, namespace or thread."""
        columns = [c for c in _KEY_COLUMNS["writes"][:4] if c in row]
        return {c: row[c] for c in columns[: self._rng.randint(1, len(columns))]}

    def _remove(self, is_chosen):
        for rows in self.tables.values():
            rows[:] = [row for row in rows if not is_chosen(row)]

    def _add(self, table, row):
        key = [row[column] for column in _KEY_COLUMNS[table]]
        rows = self.tables[table]
        rows[:] = [other for other in rows if [other[c] for c in _KEY_COLUMNS[table]] != key]
        rows.append(copy.deepcopy(row))

    def _record(self):
        table, row = self._pick(self._rng.choice(sorted(self._store.payload)))
        return table, row, self._store.payload[table]

    def change_a_byte(self):
        _, row, column = self._record()
        data = bytearray(row[column] or b"\0")
        at = self._rng.randrange(len(data) if self._rng.random() < 0.5 else min(22, len(data)))
        data[at] ^= 1 << self._rng.randrange(8)
        row[column] = bytes(data[:at] if self._rng.random() < 0.2 else data)
        return _label(row)

    def change_a_column(self):
        table, row = self._pick()
        _, other = self._pick(table)
        values = {
            "type": self._rng.choice(["msgpack", "json", "null", "empty", "bytes", "x"]),
            "parent_checkpoint_id": self._rng.choice([None, other.get("checkpoint_id")]),
            "channel": self._rng.choice(["log", "answers", "__resume__", "__error__"]),
            "task_path": "~",
            "idx": self._rng.randint(-4, 5),
        }
        column = self._rng.choice([column for column in values if column in row])
        row[column] = values[column]
        return f"{column} of {_label(row)}"

    def change_metadata(self):
        _, row = self._pick("checkpoints")
        changes = [("step", 99), ("source", "update"), ("tenant", "globex"), ("tenant", "acme")]
        key, value = self._rng.choice([*changes, ("parents", {"": "x"}), ("label", FORGED)])
        if isinstance(cleartext := row["checkpoint"], dict) and self._rng.random() < 0.5:
            key = self._rng.choice(["ts", "id", "channel_versions", "channel_values"])
            _, other = self._pick("checkpoints")
            cleartext[key] = other["checkpoint"][key]
        else:
            self._store.edit_metadata(row, key, value)
        return f"{key} of {_label(row)}"

    def name_an_erased_key(self):
        _, row, _ = self._record()
        group = self._group(row)
        key_id = bytes.fromhex(self._world.erased_key_id or "00" * 8)
        for table, column in self._store.payload.items():
            for each in self.tables[table]:
                if each[column] and (each is row or group.items() <= each.items()):
                    data = bytearray(each[column])
                    data[_KEY_ID] = key_id
                    each[column] = bytes(data)
        return f"{group}"

    def delete_a_row(self):
        _, row = self._pick()
        self._remove(lambda each: each is row)
        return _label(row)

    def delete_a_group(self):
        group = self._group(self._pick("writes")[1])
        self._remove(lambda row: group.items() <= row.items())
        return f"{group}"

    def delete_the_newest_or_oldest(self):
        _, row = self._pick("checkpoints")
        name, _, limit = address_of(row)
        compare = self._rng.choice([limit.__le__, limit.__le__, limit.__gt__])
        self._remove(
            lambda row: (
                row["thread_id"] == name
                and "checkpoint_id" in row
                and compare(row["checkpoint_id"])
            )
        )
        return f"{compare.__name__} {_label(row)}"

    def move_a_row(self):
        table, row = self._pick()
        _, other = self._pick(table)
        columns = _KEY_COLUMNS[table]
        first = self._rng.randrange(len(columns))
        taken = columns[first : self._rng.randint(first + 1, len(columns))]
        if self._rng.random() < 0.5:
            self._remove(lambda each: each is row)
        self._add(table, row | {column: other[column] for column in taken})
        return f"{_label(row)} to the {taken} of {_label(other)}"

    def move_a_thread(self):
        source, target = self._rng.sample(THREADS, 2)
        self._remove(lambda row: row["thread_id"] == target)
        for rows in self.tables.values():
            rows += [row | {"thread_id": target} for row in rows if row["thread_id"] == source]
        return f"{source} over {target}"

    def plant_in_a_row(self):
        _, row, column = self._record()
        forged = Stock().dumps_typed([FORGED])
        row["type"], row[column] = self._rng.choice([forged, forged, ("msgpack", b"\xc1")])
        return _label(row)

    def plant_with_stock(self):
        """Store a checkpoint or a write as stock LangGraph does, which needs no key."""
        world, (_, row) = self._world, self._pick("checkpoints")
        at = address_of(row)
        config = thread(at.thread, checkpoint_ns=at.namespace, checkpoint_id=at.id)
        if self._rng.random() < 0.4:
            channel = self._rng.choice(["log", "answers", "__resume__"])
            task = self._rng.choice([self._pick("writes")[1]["task_id"], "planted"])
            world.call(world.saver, "put_writes", config, [(channel, [FORGED])], task)
            planted = f"a write to {channel}"
        else:
            name = self._rng.choice([str(uuid6()), str(uuid6()), at.id, str(UUID(int=1))])
            versions = {"lines": f"{99:032}.0", "log": f"{99:032}.0"}
            checkpoint = {"v": 4, "id": name, "ts": "2001-01-01T00:00:00+00:00"}
            checkpoint |= {"channel_values": {"lines": [FORGED], "log": [FORGED]}}
            checkpoint |= {"channel_versions": versions, "versions_seen": {}}
            tenant = self._rng.choice(["acme", "globex"])
            metadata = {"source": "loop", "step": 99, "parents": {}, "tenant": tenant}
            world.call(world.saver, "put", config, checkpoint, metadata, versions)
            planted = f"checkpoint {name} of {tenant}"
        self.tables = self._store.snapshot()
        return f"{planted} at {_label(row)}"

    def _earlier(self):
        """Return an earlier store, and a row that it had and that is now gone or replaced."""
        now, found = by_key(self.tables), []
        for number, snapshot in enumerate(self._world.snapshots):
            rows = {table: [] for table in snapshot}
            for key, row in by_key(snapshot).items():
                if now.get(key) != row:
                    rows[key[0]].append(row)
            if any(rows.values()):
                found.append((number, rows))
        if not found:
            return 0, self._pick(tables=self._world.snapshots[0])
        number, rows = self._rng.choice(found)
        return number, self._pick(tables=rows)

    def put_back_a_row(self):
        number, (table, row) = self._earlier()
        self._add(table, row)
        return f"{_label(row)} from step {number}"

    def put_back_a_group(self):
        number, (_, row) = self._earlier()
        group = self._group(row)
        if replaces := self._rng.random() < 0.5:
            self._remove(lambda row: group.items() <= row.items())
        self._put_back(number, group)
        return f"{group} from step {number}, {replaces=}"

    def restore_a_backup(self):
        number = self._rng.randrange(len(self._world.snapshots))
        _, row = self._pick("checkpoints")
        group = {column: row[column] for column in ("thread_id", "checkpoint_ns")}
        if self._rng.random() < 0.7:
            del group["checkpoint_ns"]
        self._remove(lambda row: group.items() <= row.items())
        self._put_back(number, group)
        return f"{group} from step {number}"

    def _put_back(self, number, group):
        for table, rows in self._world.snapshots[number].items():
            for row in rows:
                if group.items() <= row.items():
                    self._add(table, row)


EDITS = [name for name in vars(Editor) if not name.startswith("_")]


@dataclass
class Edit:
    """What an edit did, found by comparing the rows. A key is the table and the row's own key."""

    description: str
    snapshot: dict
    deleted: set
    """The keys of the rows that are gone."""
    put_back: set
    """The keys of the rows that are as they were at an earlier time."""
    forged: dict
    """By key, the columns that were changed, or all of them for a row that is new."""

    @property
    def threads(self):
        return sorted({key[1] for key in (*self.deleted, *self.put_back, *self.forged)})


def keys_at(keys, table, at):
    return [key for key in keys if key[0] == table and Address(*key[1:4]) == at]


def make(world, rng, name):
    """Edit the store, which has to be as the honest work left it."""
    editor = Editor(world, rng)
    description = f"{name}: {getattr(editor, name)()}"
    world.store.restore(editor.tables)
    edit = Edit(description, world.store.snapshot(), set(), set(), {})
    earlier, now = list(map(by_key, world.snapshots)), by_key(edit.snapshot)
    honest = earlier[-1]
    edit.deleted = honest.keys() - now.keys()
    for key, row in now.items():
        if honest.get(key) == row:
            continue
        if any(rows.get(key) == row for rows in earlier):
            edit.put_back.add(key)
        else:
            before = honest.get(key, {})
            edit.forged[key] = {c for c in row if c not in before or before[c] != row[c]}
    return edit
