"""A condition that a job must go on meeting, such as holding its lock. It is tested as each task ends."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar

_checks: ContextVar[tuple[Callable[[], None], ...]] = ContextVar("checks", default=())


@contextmanager
def guarded(check: Callable[[], None]) -> Iterator[None]:
    """`check` raises an error if the job of this thread must stop."""
    token = _checks.set((*_checks.get(), check))
    try:
        yield
    finally:
        _checks.reset(token)


def check_guards() -> None:
    for check in _checks.get():
        check()
