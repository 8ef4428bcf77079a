"""How SimPy runs a node's coroutine. This does less than SimPy's own, which took a tenth of a simulation's time."""

from collections.abc import Callable, Coroutine, Generator
from types import coroutine
from typing import Any

import simpy

from netsim.backends.timeline import Timeline


class Process(simpy.Event):
    """It is also the event that its program awaits. A node waits for one thing at a time, so one serves for all."""

    def __init__(self, env: simpy.Environment, timeline: Timeline) -> None:
        super().__init__(env)
        self.timeline = timeline
        self._ok, self._value = True, None
        self._on_waking: list[Callable[[Any], None]] = [self._resume]

    def start(self, program: Coroutine[Any, Any, Any], end: Callable[[BaseException], None]) -> None:
        """`end` gets what the program raises, or StopIteration with what it returns."""
        self._program, self._end = program, end
        self.wake(0)

    @property
    def clock(self) -> float:
        """When all that it has begun to compute is done."""
        return max(self.env.now, self.timeline.busy_until)

    def overlapping(self, seconds: float, hidden: float | None) -> float:
        """Books a computation, and returns how long the program waits for it.

        The last share of a step is `hidden`: the program goes on meanwhile, as gradients are sent during the backward
        pass. With None it is no step but a part of that exchange, and does not wait for the step before.
        """
        self.timeline.busy_until = self.clock + seconds
        return seconds if hidden is None else max(self.timeline.busy_until - hidden * seconds - self.env.now, 0)

    @coroutine
    def sleep(self, seconds: float) -> Generator["Process", None, None]:
        self.callbacks = self._on_waking
        self.env.schedule(self, delay=seconds)
        yield self

    @coroutine
    def block(self) -> Generator["Process", None, None]:
        """Until `wake`, held up by the network."""
        self.timeline.hold_up(self.env.now)
        yield self
        self.timeline.release(self.env.now)

    def wake(self, time: float) -> None:
        delay, self.callbacks = time - self.env.now, self._on_waking
        self.env.schedule(self, delay=delay if delay > 0 else 0)

    def _resume(self, _: simpy.Event) -> None:
        try:
            awaited = self._program.send(None)
            while awaited is not self:
                awaited = self._program.throw(TypeError("a node can await only its Communicator, not asyncio"))
        except BaseException as ending:
            self._end(ending)
