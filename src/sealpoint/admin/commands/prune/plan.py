"""Which of a thread's checkpoints `prune --keep` leaves.

A worker may save a child of its checkpoint at any moment, and that child names the rows and
segments that the worker remembers. So all that such a checkpoint names stays just where it is.
"""

from collections.abc import Iterator
from datetime import datetime, timedelta

from langgraph.checkpoint.base import WRITES_IDX_MAP

from sealpoint.admin.commands.prune.survey import Survey, time_in_id
from sealpoint.admin.thread.removal import Removal, last_writes_first
from sealpoint.admin.thread.upcoming import upcoming
from sealpoint.seal.rows import Address

LONGEST_STEP = timedelta(hours=1)
"""For this long, a run that another has overtaken is taken to be still at work."""


class Plan:
    def __init__(self, survey: Survey, keep: int, now: datetime) -> None:
        survey.work_out_needs()
        self._survey, self._thread, self._now = survey, survey.thread, now
        # New input starts a run of its own, and says nothing of the one before.
        self._passed: set[Address | None] = set()
        self._overtaken: set[Address | None] = set()
        for at, verified in self._thread.checkpoints.items():
            is_input = survey.origin(at).source == "input"
            (self._overtaken if is_input else self._passed).add(verified.parent)
        self.wanted: set[Address] = set()
        """The checkpoints that stay for their own sake."""
        hosts: set[Address] = set()
        for namespace in sorted(survey.lines, key=len):  # A graph before its subgraphs.
            line = survey.lines[namespace]
            if not self._is_call_of_old_step(line[-1]):
                in_use = [*filter(self._may_be_at_work, line[:-1]), line[-1]]
                self.wanted.update(line[-keep:], in_use)
                hosts.update(*(self._thread.checkpoints[at].hosts for at in in_use))
        self.staying = self._with_ancestors(self.wanted | hosts)

    def removal(self) -> Removal:
        thread = self._thread
        # Writes may be stored before their checkpoint, so only old ones are strays.
        strays = filter(self._is_long_gone, thread.writes.keys() - thread.checkpoints.keys())
        return Removal(
            self._survey.reader,
            thread,
            thread.checkpoints.keys() - self.staying,
            [row for at in strays for row in last_writes_first(thread, at)],
            set(self._calls_on_their_way()),
        )

    def _calls_on_their_way(self) -> Iterator[tuple[Address, str]]:
        """A call's last rows may come after the next checkpoint, and fail without its first."""
        for at, writes in self._thread.writes.items():
            line = self._survey.lines.get(at.namespace)
            if len(writes.made) < len(writes.stored) and line and self._is_recent(line[-1]):
                made = set(map(id, writes.made))
                yield from ((at, write.row_id) for write in writes.stored if id(write) not in made)

    def _is_call_of_old_step(self, newest: Address) -> bool:
        """A namespace with a task id in it belongs to one step of the graph that called it."""
        return ":" in newest.namespace and any(
            caller not in self.wanted
            if caller in self._thread.checkpoints
            else self._is_long_gone(caller)
            for caller in self._survey.origin(newest).callers
        )

    def _may_be_at_work(self, at: Address) -> bool:
        if at in self._passed or not self._is_recent(at) or self._survey.is_interrupted(at):
            return False
        # Without keys it cannot be told from the end of a finished run.
        if not (verified := self._thread.checkpoints[at]).is_sound:
            return False
        # One whose tasks have all finished had a child, which an earlier prune has removed.
        writes = None if at in self._overtaken else self._thread.writes.get(at)
        finished = (
            {w.task_id for w in writes.made if w.channel not in WRITES_IDX_MAP} if writes else ()
        )
        return len(upcoming(self._survey.reader, verified).names) > len(finished)

    def _is_long_gone(self, absent: Address) -> bool:
        line = self._survey.lines.get(absent.namespace)
        is_behind = bool(line and absent.checkpoint_id < line[-1].checkpoint_id)
        return is_behind and not self._is_recent(absent)

    def _is_recent(self, at: Address) -> bool:
        return (time := time_in_id(at)) is not None and self._now - time < LONGEST_STEP

    def _with_ancestors(self, staying: set[Address]) -> set[Address]:
        checkpoints, unvisited = self._thread.checkpoints, list(staying)
        while unvisited:
            verified = checkpoints[unvisited.pop()]
            parent = verified.parent
            if (
                parent in checkpoints
                and parent not in staying
                and self._survey.needs_parent(verified)
            ):
                assert parent
                staying.add(parent)
                unvisited.append(parent)
        return staying
