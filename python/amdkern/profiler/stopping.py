"""Ends a sweep on a signal, in a way that lets it save what is done."""

import signal
from collections.abc import Callable
from typing import Any

# What terminals, `kill`, `timeout` and job schedulers end a process with.
SIGNALS = (
    *(signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGQUIT),
    *(signal.SIGUSR1, signal.SIGUSR2, signal.SIGALRM, signal.SIGXCPU),
)


class Stop:
    """While it is entered, a signal ends the work given to `interruptibly`, and otherwise is only noted."""

    def __init__(self) -> None:
        self.signal = 0  # the first that came
        self._interrupts = False
        self._handlers: dict[int, Any] = {}

    def __enter__(self) -> "Stop":
        for number in SIGNALS:
            if signal.getsignal(number) in (signal.SIG_DFL, signal.default_int_handler):  # not under nohup
                self._handlers[number] = signal.signal(number, self._handle)
        return self

    def __exit__(self, *_: object) -> None:
        for number, handler in self._handlers.items():
            signal.signal(number, handler)

    def _handle(self, number: int, _: object) -> None:
        self.signal = self.signal or number
        if self._interrupts:
            self._interrupts = False
            raise KeyboardInterrupt

    def interruptibly(self, work: Callable[[], None]) -> None:
        try:
            try:
                self._interrupts = True
                work()
            finally:
                self._interrupts = False
        except KeyboardInterrupt:
            self.signal = self.signal or signal.SIGINT
