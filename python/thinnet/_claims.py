"""A readers-writer lock over the library's handles, with deadlock detection.

A thread claims all that a call needs at once, so there is no order of locks to get wrong. Claims
are served in the order of their arrival, and a thread never waits for its own.

There is no mutex here: a waiter polls the table of claims. Ctrl-C, the garbage collector and fork()
can each strike between any two lines, and would leave a mutex locked or a waiter unwoken.
"""

import os
from collections.abc import Callable, Iterable
from threading import Lock, get_ident
from time import monotonic, sleep
from typing import Any

from .errors import BusyError

# Seconds for which another thread's callback may keep a waiter out. It may be waiting for it.
PATIENCE = 5.0
SHORTEST_NAP, LONGEST_NAP = 2e-5, 5e-3

# The modes of a claim. Two claims on one thing conflict if their modes add up to CHANGE or more.
KEEP = 0  # Only keeps changes out, so that several runs see the same weights.
READ = 1  # Runs a model or reads its description.
CHANGE = 3


class Resource:
    """What is claimed for one handle. `uses` are claimed with it, as a trainer's model is."""

    def __init__(self, kind: str, uses: Iterable["Resource"]) -> None:
        self.kind, self.uses = kind, frozenset(uses)
        self.last_thread = get_ident()
        self.handovers = 0  # How often it has gone from one thread to another.


# In order of arrival. Those that have ended are removed by whoever comes across them.
claims: dict["Claim", None] = {}
# When each thread that is inside a callback entered it.
callback_starts: dict[int, float] = {}
# Frees that wait for another thread's claim to end, oldest first.
garbage: dict[Callable[[], None], Resource] = {}
# Those that another thread was changing when this process was forked.
half_changed: set[Resource] = set()


def live_claims() -> list["Claim"]:
    live = []
    for claim in claims.copy():
        if claim.alive.locked():
            live.append(claim)
        else:
            claims.pop(claim, None)
    return live


class Claim:
    """Use it once, in a `with` statement."""

    def __init__(self, mode: int, resources: set[Resource]) -> None:
        self.mode, self.resources, self.thread = mode, resources, get_ident()
        self.is_alone = mode == CHANGE
        self.is_trying = self.is_held = False
        self.alive = Lock()
        self.alive.acquire()

    def needs(self) -> set[Resource]:
        """Worked out each time, as a trainer may gain a teacher while this waits."""
        if not self.is_alone:
            return self.resources
        return self.resources.union(*[resource.uses for resource in self.resources])

    def conflicts_with(self, other: "Claim") -> bool:
        return (
            self.thread != other.thread
            and self.mode + other.mode >= CHANGE
            and not self.needs().isdisjoint(other.needs())
        )

    def blockers(self, live: list["Claim"], with_queue: bool) -> list["Claim"]:
        """The holders in its way and, `with_queue`, those who came before it."""
        earlier = live[: live.index(self)] if with_queue else ()
        return [c for c in live if (c.is_held or c in earlier) and self.conflicts_with(c)]

    def waits_for(self, thread: int, live: list["Claim"], with_queue: bool) -> bool:
        """Whether a path of the wait-for graph leads from here to that thread."""
        seen: set[int] = set()
        waiters = [self]
        while waiters:
            threads = {c.thread for c in waiters.pop().blockers(live, with_queue)} - seen
            waiters += [c for c in live if c.thread in threads and not c.is_held]
            seen |= threads
        return thread in seen

    def try_to_hold(self) -> bool:
        """As in Dekker's algorithm, it shows its intent before it looks, so that of two rivals at
        least one sees the other. It passes a waiter that would otherwise wait for it in turn."""
        claims[self] = None
        self.is_trying = True
        live = live_claims()
        for other in live:
            if self.conflicts_with(other) and (
                other.is_trying
                or (
                    live.index(other) < live.index(self)
                    and not other.waits_for(self.thread, live, with_queue=True)
                )
            ):
                self.is_trying = False
                return False
        self.is_held = True
        return True

    def refuse_endless_wait(self, began: float) -> None:
        live, now = live_claims(), monotonic()
        for holder in self.blockers(live, with_queue=False):
            kind = min(resource.kind for resource in self.needs() & holder.needs())
            if self.waits_for(self.thread, live, with_queue=False):
                raise BusyError(
                    f"the {kind} is in use by a thread that waits for something that this one is "
                    "using; give each thread's callbacks objects of their own"
                )
            if now - max(began, callback_starts.get(holder.thread, now)) > PATIENCE:
                raise BusyError(
                    f"the {kind} is in use by another thread, whose callback has not returned in "
                    f"{PATIENCE:g} s and may be waiting for this one; use it in the callback "
                    "itself, or hand other threads a clone() of the model"
                )

    def __enter__(self) -> None:
        try:
            if garbage:
                free_garbage()
            began = monotonic()
            while not self.try_to_hold():
                self.refuse_endless_wait(began)
                sleep(min(max((monotonic() - began) / 16, SHORTEST_NAP), LONGEST_NAP))
            if half_changed and (lost := self.needs() & half_changed):
                raise BusyError(
                    f"another thread was using the {min(resource.kind for resource in lost)} alone "
                    "when this process was forked, so it may be half changed; make it anew here"
                )
            if self.is_alone:
                for resource in self.resources:
                    resource.handovers += resource.last_thread != self.thread
                    resource.last_thread = self.thread
        except BaseException:
            self.alive.release()
            raise

    @property
    def __exit__(self) -> Callable[[Any, Any, Any], None]:
        """The lock's own method is C, so no KeyboardInterrupt can come before the claim ends."""
        return self.alive.__exit__


def is_claimed(mode: int, resources: set[Resource]) -> bool:
    """Whether this thread holds them already."""
    thread = get_ident()
    for claim in claims.copy():
        is_ours = claim.thread == thread and claim.is_held and claim.alive.locked()
        if is_ours and claim.mode >= mode and resources <= claim.needs():
            return True
    return False


def free_garbage() -> None:
    """Never waits, since the collector may run on any thread at any time. What a postponed free
    uses is kept too, as a teacher must outlive its trainer."""
    kept = set(half_changed)
    for free, resource in garbage.copy().items():
        claim = Claim(CHANGE, {resource})
        try:
            if not kept.isdisjoint(claim.needs()) or not claim.try_to_hold():
                kept |= claim.needs()
            elif garbage.pop(free, None):
                free()
        finally:
            claim.alive.release()


def forget_other_threads() -> None:
    """They do not exist in a forked child."""
    for claim in live_claims():
        if claim.thread != get_ident():
            del claims[claim]
            callback_starts.pop(claim.thread, None)
            if claim.is_held and claim.is_alone:
                half_changed.update(claim.needs())


os.register_at_fork(after_in_child=forget_other_threads)
