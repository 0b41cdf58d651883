"""How an answer differs from the honest one, and the differences that the threat model admits.

The test has no exceptions but those in this file. None in `ADMITTED` lets a read give a value that
the application never wrote at that address, or give a tenant another's.
"""

from collections.abc import Callable
from typing import NamedTuple

from fuzz.tampering.edits import by_key, keys_at
from fuzz.tampering.reads import Address, Read, address_of, answers


class Difference(NamedTuple):
    kind: str
    """`missing`, `extra`, `version` (of the checkpoint), `writes`, `unlinked` or `forged`."""
    read: Read
    at: Address
    other: Address | None = None
    """For `unlinked`, the parent that it no longer names."""


def differences(world, read, honest, answer):
    """Return how an answer that is no refusal differs from the honest one."""
    expected = {seen.at: seen for seen in honest} if isinstance(honest, list) else {}
    given = {seen.at: seen for seen in answer}
    found = [Difference("missing", read, at) for at in expected if at not in given]
    for at, seen in given.items():
        writes = seen.pending if isinstance(seen.pending, frozenset) else ()
        is_anothers = world.tenanted and read.tenant not in (None, world.owners_at.get(at))
        if is_anothers or any((at, t) not in world.versions for t in (*seen.content, *writes)):
            found.append(Difference("forged", read, at))
        elif at not in expected:
            found.append(Difference("extra", read, at))
        elif seen.content != expected[at].content:
            found.append(Difference("version", read, at))
        elif seen.pending != expected[at].pending:
            found.append(Difference("writes", read, at))
        elif seen.parent != expected[at].parent:
            kind = "forged" if seen.parent and expected[at].parent else "unlinked"
            found.append(Difference(kind, read, at, expected[at].parent or seen.parent))
    in_both = [at for at in expected if at in given]
    if len(given) < len(answer) or in_both != [at for at in given if at in expected]:
        found.append(Difference("forged", read, answer[0].at))
    return found


def _is_newest(world, at):
    addresses = map(address_of, world.snapshots[-1]["checkpoints"])
    return at.id == max((each.id for each in addresses if each[:2] == at[:2]), default=None)


def _follows_from(keys, edit, difference):
    """Tell whether a difference is what deleting or putting back some rows comes to."""
    kind, _, at, other = difference
    if kind == "writes":
        return bool(keys_at(keys, "writes", at))
    if kind == "forged":
        return False
    return bool(keys_at(keys, "checkpoints", other or at))


def _deleted(world, edit, difference):
    return difference.kind in ("missing", "writes") and _follows_from(
        edit.deleted, edit, difference
    )


def _put_back(world, edit, difference):
    return difference.kind != "missing" and _follows_from(edit.put_back, edit, difference)


def _earlier_moment(world, edit, difference):
    """The newest checkpoint is another one, and with it the subgraphs that it is waiting for."""
    read, at = difference.read, difference.at
    if difference.kind not in ("missing", "extra") or read.at.id is not None:
        return False
    namespaces = {key[2] for key in edit.deleted | edit.put_back if key[1] == at.thread}
    if read.method == "get_state":
        return bool(namespaces & {"", at.namespace})
    return read.method == "get_tuple" and at.namespace in namespaces


def _without_a_witness(world, edit, difference):
    tests = _deleted, _put_back, _earlier_moment
    return world.witness is None and any(test(world, edit, difference) for test in tests)


def _old_row_deleted(world, edit, difference):
    return not _is_newest(world, difference.at) and _deleted(world, edit, difference)


def _old_answer_put_back(world, edit, difference):
    restored = keys_at(edit.put_back, "writes", difference.at)
    is_special = bool(restored) and all(key[-1] < 0 for key in restored)
    return difference.kind == "writes" and is_special and not _is_newest(world, difference.at)


def _pruned_row_put_back(world, edit, difference):
    kind, _, at, other = difference
    is_link = kind == "unlinked" and bool(keys_at(edit.put_back, "checkpoints", at))
    return (other or at) in world.pruned and (is_link or _put_back(world, edit, difference))


def _left_out_of_a_filtered_list(world, edit, difference):
    kind, read, at, _ = difference
    return kind == "missing" and bool(read.filter and keys_at(edit.forged, "checkpoints", at))


def _left_out_of_a_list_across_threads(world, edit, difference):
    kind, read, at, _ = difference
    return kind == "missing" and read.at.thread is None and at.thread in edit.threads


class Admitted(NamedTuple):
    words: str
    """Where the threat model says so. A test looks for them."""
    applies: Callable


ADMITTED = (
    Admitted("Without a witness", _without_a_witness),
    Admitted("no later state needs", _old_row_deleted),
    Admitted("is not the newest", _old_answer_put_back),
    Admitted("putting back one that `prune --keep`", _pruned_row_put_back),
    Admitted("drops out of a filtered `list`", _left_out_of_a_filtered_list),
    Admitted("A `list` across threads", _left_out_of_a_list_across_threads),
)


def is_admitted(world, edit, difference):
    return any(exception.applies(world, edit, difference) for exception in ADMITTED)


def _has_a_row_that_no_load_needs(world, edit, name):
    addresses = set(map(address_of, edit.snapshot["checkpoints"]))
    rows = by_key(edit.snapshot)
    own = [key for key in (*edit.forged, *edit.put_back) if key[1] == name]
    if any(key[0] == "writes" and address_of(rows[key]) not in addresses for key in own):
        return True
    return any(
        key[0] == "values"
        or columns == {"task_path"}
        or any(gone[:-1] == key[:-1] for gone in edit.deleted)  # Its index was changed.
        for key, columns in edit.forged.items()
        if key[1] == name
    )


def _has_a_planted_plain_row(world, edit, name):
    rows = by_key(edit.snapshot)
    forged = (rows[key] for key in edit.forged if key[1] == name)
    return any("sealpoint" not in f"{row['type']} {row.get('checkpoint')}" for row in forged)


def _reads_as_erased(world, edit, name):
    read = Read("get_tuple", Address(name, "", None), tenant=None)
    answer = answers(world, world.worker(), [read])[read]
    return world.witness is None and getattr(answer, "erased", False)


def _has_two_tenants(world, edit, name):
    addresses = (address_of(row) for row in edit.snapshot["checkpoints"])
    owners = {world.owners_at.get(at) for at in addresses if at.thread == name}
    return world.tenanted and len(owners - {None}) > 1


# Where a command and a worker may differ about a thread. These take its id, not a difference.
PASSES_FOR_ERASED = Admitted("reads as an erasure", _reads_as_erased)
ONLY_VERIFY_SEES = Admitted("opens rows that no checkpoint needs", _has_a_row_that_no_load_needs)
TWO_TENANTS = Admitted("checkpoints of two tenants", _has_two_tenants)
SEAL_ACCEPTS = Admitted("`seal` makes every unsealed row authentic", _has_a_planted_plain_row)
