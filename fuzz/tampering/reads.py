"""Every way in which a worker reads, with the answers in one form that can be compared."""

from typing import NamedTuple

from sealpoint import SealpointError

DELTA_CHANNELS = ("log", "notes")


class Address(NamedTuple):
    thread: str
    namespace: str
    id: str


class Read(NamedTuple):
    """One call. `at` has what it names: no thread across threads, and no id for the newest."""

    method: str
    at: Address
    tenant: str | None
    filter: tuple = ()


class Seen(NamedTuple):
    """One checkpoint in an answer."""

    at: Address
    content: tuple
    """What the checkpoint itself says, with the values of its DeltaChannels."""
    pending: object
    """Its writes as a frozenset, or else text that depends on them."""
    parent: Address | None = None


def address_of(row):
    return Address(row["thread_id"], row["checkpoint_ns"], row.get("checkpoint_id"))


def _address(config):
    return config and address_of({"checkpoint_ns": "", **config["configurable"]})


def _text(value):
    """Return a value's repr, whatever order a store has given to the keys of its dicts."""
    if isinstance(value, dict):
        return repr(sorted((key, _text(item)) for key, item in value.items()))
    return repr(list(map(_text, value))) if type(value) in (list, tuple) else repr(value)


def _of_tuple(row):
    at, parent = _address(row.config), _address(row.parent_config)
    content = _text([row.metadata, row.checkpoint["ts"]]), _text(row.checkpoint)
    return [Seen(at, content, frozenset(map(_text, row.pending_writes)), parent)]


def _of_state(state, has_writes_applied):
    if state.created_at is None:
        return []
    tasks = [(task.name, task.result, task.error, task.interrupts) for task in state.tasks]
    content, pending = [_text([state.metadata, state.created_at])], [state.next, tasks]
    (pending if has_writes_applied else content).append(_text(state.values))
    at, parent = _address(state.config), _address(state.parent_config)
    found = [Seen(at, tuple(content), _text(pending), parent)]
    nested = [task.state for task in state.tasks if hasattr(task.state, "tasks")]
    return found + [seen for inner in nested for seen in _of_state(inner, True)]


def _answer(world, worker, read):
    names = "thread_id", "checkpoint_ns", "checkpoint_id", "tenant"
    given = zip(names, (*read.at, read.tenant), strict=True)
    config = {"configurable": {name: value for name, value in given if value is not None}}
    saver = worker.checkpointer
    match read.method:
        case "get_tuple":
            row = world.call(saver, "get_tuple", config)
            return _of_tuple(row) if row else []
        case "list":
            if read.at.thread is None:  # The savers take no config without a thread.
                config = config if world.tenanted and read.tenant else None
            rows = world.call(saver, "list", config, filter=dict(read.filter) or None)
            return [seen for row in rows for seen in _of_tuple(row)]
        case "get_state":
            is_newest = read.at.id is None
            return _of_state(
                world.call(worker, "get_state", config, subgraphs=is_newest), is_newest
            )
        case "get_state_history":
            states = world.call(worker, "get_state_history", config)
            return [seen for state in states for seen in _of_state(state, False)]
        case "get_delta_channel_history":
            channel = DELTA_CHANNELS[bool(read.at.namespace)]
            found = world.call(saver, read.method, config=config, channels=[channel])[channel]
            is_empty = not found["writes"] and "seed" not in found
            return [] if is_empty else [Seen(read.at, (_text(found),), "")]
    raise AssertionError(read)


def answers(world, worker, reads):
    """Return for each read its list of `Seen`, or the error that refused it."""
    found = {}
    for read in reads:
        try:
            found[read] = _answer(world, worker, read)
        except SealpointError as error:
            found[read] = error
    return found


def in_thread(world, name, addresses):
    """Return the reads of a thread, given the addresses that it may have."""
    owner = world.config(name)["configurable"]["tenant"]
    own = sorted((at for at in addresses if at.thread == name), key=lambda at: at.id)
    root, whole = Address(name, "", None), Address(name, None, None)
    reads = [Read("list", whole, owner, (("source", "loop"),))]
    for tenant in ("acme", "globex", None) if world.tenanted else (owner,):
        reads += [Read(method, root, tenant) for method in ("get_tuple", "get_state")]
        reads += [Read("get_state_history", root, tenant), Read("list", whole, tenant)]
    for namespace in dict.fromkeys(at.namespace for at in own if at.namespace):
        inner = Address(name, namespace, None)
        reads += [Read("get_tuple", inner, owner), Read("list", inner, owner)]
    for at in own:
        reads += [Read("get_tuple", at, owner), Read("get_state", at, owner)]
        if at not in world.without_history:
            reads.append(Read("get_delta_channel_history", at, owner))
    return reads


def across_threads(world):
    everywhere = Address(None, None, None)
    reads = [Read("list", everywhere, None, (("tenant", "acme"),))]
    return reads + [Read("list", everywhere, t) for t in (None, "globex")[: 1 + world.tenanted]]


def of_thread(world, worker, name):
    """Return the answers to a thread's owner, at the addresses that it has now."""
    addresses = set(map(address_of, world.store.rows("checkpoints")))
    # LangGraph rebuilds a channel only where it has a version and no value.
    for row in world.call(worker.checkpointer, "list", world.config(name)):
        at, checkpoint = _address(row.config), row.checkpoint
        replayed = checkpoint["channel_versions"].keys() - checkpoint["channel_values"].keys()
        if DELTA_CHANNELS[bool(at.namespace)] not in replayed:
            world.without_history.add(at)
    owner = world.owners[name]
    return answers(
        world, worker, [read for read in in_thread(world, name, addresses) if read.tenant == owner]
    )


def versions_in(found):
    """Return each checkpoint's content, and each of its writes, as (address, text)."""
    versions = set()
    for read, answer in found.items():
        assert isinstance(answer, list), f"A false alarm: {read} raised {answer!r}"
        for seen in answer:
            versions.update((seen.at, text) for text in seen.content)
            if isinstance(seen.pending, frozenset):
                versions.update((seen.at, write) for write in seen.pending)
    return versions
