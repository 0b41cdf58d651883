"""Works out which of a thread's checkpoints `prune --keep` leaves.

It starts from the outer graph's newest checkpoints, and from those at which a run may be at work.
It then adds whatever LangGraph would read to load, resume, replay or fork one that stays:

- the parent that a `DeltaChannel` is rebuilt from;
- the newest checkpoints of each subgraph that its step called;
- for each subgraph with `checkpointer=True`, the state that it had at that moment;
- for a replay that is at work, the checkpoints back to the one that it replays.
"""

from bisect import bisect_left
from collections import defaultdict
from collections.abc import Iterable, Iterator
from datetime import datetime, timedelta
from itertools import pairwise

from langgraph.checkpoint.base import WRITES_IDX_MAP

from sealpoint.admin.commands.prune.survey import Survey, time_in_id
from sealpoint.admin.thread.removal import Removal, last_writes_first
from sealpoint.admin.thread.subgraphs import ROOT
from sealpoint.admin.thread.upcoming import upcoming
from sealpoint.seal.rows import Address, is_stateful

LONGEST_STEP = timedelta(hours=1)
"""For this long, a replay or a run that another has overtaken is taken to be still at work."""
_IN_A_RUN = "loop", "fork"
"""The sources of the checkpoints that a replay stores. Its first, if any, is a fork."""


class Plan:
    """`staying` has the checkpoints that are left of a surveyed thread."""

    def __init__(self, survey: Survey, keep: int, now: datetime) -> None:
        survey.work_out_needs()
        self._survey, self._thread, self._now = survey, survey.thread, now
        self._stateful = [line for name, line in survey.lines.items() if is_stateful(name)]
        self._children: dict[Address | None, list[Address]] = defaultdict(list)
        for at, verified in self._thread.checkpoints.items():
            self._children[verified.parent].append(at)
        self._in_use: set[Address] = set()
        """The checkpoints that a worker may build on at any moment."""
        self._wanted: set[Address] = set()
        """Those that stay for their own sake, if the step that made them does."""
        for line in survey.lines.values():
            overtaken = (at for at, newer in pairwise(line) if self._is_recent(newer))
            in_use = [*filter(self._may_be_at_work, overtaken), line[-1]]
            self._in_use.update(in_use)
            self._wanted.update(in_use, line[-keep:])
        self._called_by: dict[Address | None, list[Address]] = defaultdict(list)
        self.staying = self._with_needs(self._starting_points())

    @property
    def needed(self) -> set[Address]:
        """The checkpoints that stay only because others need them."""
        return self.staying - self._wanted

    def removal(self) -> Removal:
        thread = self._thread
        # Writes may be stored before their checkpoint, so only old ones are strays.
        strays = filter(self._is_long_gone, thread.writes.keys() - thread.checkpoints.keys())
        return Removal(
            self._survey.reader,
            thread,
            thread.checkpoints.keys() - self.staying,
            [row for at in strays for row in last_writes_first(thread, at)],
            set(self._tasks_on_their_way()),
        )

    def _starting_points(self) -> list[Address]:
        """Return what stays in any case, and note under its caller what stays only with that."""
        found = [line[-1] for line in self._stateful]
        for at in self._wanted:
            caller = self._survey.origin(at).caller
            if caller in self._thread.checkpoints:
                self._called_by[caller].append(at)
            elif caller is None or self._may_get_its_caller(at):
                found.append(at)
        # The last checkpoint of a subgraph's call is what any step that made the call resumes.
        for name, line in self._survey.lines.items():
            if name != ROOT and not is_stateful(name):
                for caller in {self._survey.origin(at).caller for at in line}:
                    self._called_by[caller].append(line[-1])
        return found

    def _with_needs(self, addresses: Iterable[Address]) -> set[Address]:
        staying, unvisited = set[Address](), list(addresses)
        while unvisited:
            if (at := unvisited.pop()) in self._thread.checkpoints and at not in staying:
                staying.add(at)
                unvisited += self._needs(at)
        return staying

    def _needs(self, at: Address) -> Iterator[Address]:
        verified = self._thread.checkpoints[at]
        if verified.parent and self._survey.needs_parent(verified):
            yield verified.parent
        # A worker's next checkpoint names these segments where they are. Others can be moved.
        if at in self._in_use:
            yield from verified.segment_owners
        yield from self._called_by.get(at, ())
        if at.namespace == ROOT and self._stateful:
            # A replay gives a subgraph its last state before the checkpoint, or before the
            # parent of an edit or a copy.
            yield from self._subgraph_states_before(at)
            if verified.parent:
                yield from self._subgraph_states_before(verified.parent)
            replay = self._replay_so_far(at) if at in self._in_use else ()
            if replay and (not verified.is_valid or self._survey.is_waiting(at)):
                yield from replay

    def _replay_so_far(self, at: Address) -> set[Address]:
        """Return a checkpoint's ancestors back to the one that its run replays, if it is a replay.

        At any later step, that run may call a subgraph with the state that it had back then.
        """
        ancestors: set[Address] = set()
        while self._is_recent(at) and (source := self._survey.origin(at).source) in _IN_A_RUN:
            parent = self._thread.checkpoints[at].parent
            # A checkpoint that was stored again under its own config is its own parent.
            if parent is None or parent in ancestors or parent not in self._thread.checkpoints:
                break
            ancestors.add(at := parent)
            if source == "fork":
                return ancestors
        return ancestors if self._survey.origin(at).source in ("fork", "update") else set()

    def _subgraph_states_before(self, moment: Address) -> Iterator[Address]:
        for line in self._stateful:
            if count := bisect_left(line, moment.checkpoint_id, key=lambda at: at.checkpoint_id):
                yield line[count - 1]

    def _may_get_its_caller(self, at: Address) -> bool:
        """Return whether the run that called a subgraph may yet store the calling checkpoint.

        With `durability="exit"` it stores only its last one, and only as it ends.
        """
        outer = self._survey.lines.get(ROOT)
        return not outer or outer[-1].checkpoint_id < at.checkpoint_id or self._is_recent(at)

    def _may_be_at_work(self, at: Address) -> bool:
        """Return whether a run that something newer has overtaken may be in this step."""
        children = self._children.get(at, ())
        if any(self._is_next_step(at, child) for child in children):
            return False
        if not (verified := self._thread.checkpoints[at]).is_valid:
            # Without keys, only an edit shows that it is not simply the end of a finished run.
            return any(self._survey.origin(child).source == "update" for child in children)
        # With no child and no unfinished task, it had a child that an earlier prune has removed.
        writes = None if children else self._thread.writes.get(at)
        complete = writes.complete if writes else ()
        finished = {write.task_id for write in complete if write.channel not in WRITES_IDX_MAP}
        return len(upcoming(self._survey.reader, verified).names) > len(finished)

    def _is_next_step(self, at: Address, child: Address) -> bool:
        """Return whether a child is the result of a checkpoint's step, and no input or edit."""
        step, origin = self._survey.origin(at).step, self._survey.origin(child)
        return origin.source == "loop" and type(step) is int and origin.step == step + 1

    def _tasks_on_their_way(self) -> Iterator[tuple[Address, str]]:
        """Yield the tasks whose last rows may yet arrive, and would fail without their first."""
        for at, writes in self._thread.writes.items():
            line = self._survey.lines.get(at.namespace)
            if len(writes.complete) < len(writes.stored) and line and self._is_recent(line[-1]):
                complete = set(map(id, writes.complete))
                yield from ((at, w.row_id) for w in writes.stored if id(w) not in complete)

    def _is_long_gone(self, absent: Address) -> bool:
        line = self._survey.lines.get(absent.namespace) or self._survey.lines.get(ROOT)
        is_behind = bool(line and absent.checkpoint_id < line[-1].checkpoint_id)
        return is_behind and not self._is_recent(absent)

    def _is_recent(self, at: Address) -> bool:
        return (time := time_in_id(at)) is not None and self._now - time < LONGEST_STEP
