"""The keys of tasks: random, or the same whenever the same lazy result is asked for, so that dask can share it."""

import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from itertools import count

from dask.tokenize import tokenize

_tokens: ContextVar[Iterator[str]] = ContextVar("tokens")


@contextmanager
def named_after(*inputs: object) -> Iterator[None]:
    """The tasks that are made inside, and their order, must depend on nothing but `inputs`."""
    seed = tokenize(*inputs)
    reset = _tokens.set(tokenize(seed, number) for number in count())
    try:
        yield
    finally:
        _tokens.reset(reset)


def task_token() -> str:
    tokens = _tokens.get(None)
    return next(tokens) if tokens else uuid.uuid4().hex
