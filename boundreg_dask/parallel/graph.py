"""A dask graph that is built task by task. `dask.delayed` would copy the graph so far into each new task."""

from __future__ import annotations

import uuid
from collections.abc import Callable, Iterable
from typing import Any

from dask.delayed import Delayed
from dask.task_spec import DataNode, List, Task, TaskRef
from dask.utils import funcname

from boundreg_dask.parallel.allocator import reuse_freed_memory
from boundreg_dask.version import code_version, require_version

RETRIES = 2  # for tasks that do no harm if they run twice


class _QueuedTask(Task):
    """It waits on the scheduler for whichever worker is free next, as dask's own reads of files do.

    Otherwise dask weighs every worker that holds the model, and piles tasks up on those few that hold it so far.
    """

    __slots__ = ()
    data_producer = True


class Graph:
    def __init__(self) -> None:
        self.tasks: dict[Any, Any] = {}
        self.counted: list[Any] = []  # the keys of the tasks that show how far the work has come
        self._shared: dict[int, TaskRef] = {}
        self._token = uuid.uuid4().hex[:24]

    def add(self, function: Callable[..., Any], /, *, counted: bool = False, **arguments: Any) -> TaskRef:
        """A task. An argument may be another task, `together` some, or a `Delayed`; dask looks into no other."""
        key = self._key(funcname(function).strip("_"))
        given = {name: self.argument(one) for name, one in arguments.items()}
        task = self.tasks[key] = _QueuedTask(key, checked_call, code_version(), function, **given)
        if not all(self._token in needed for needed in task.dependencies):  # it should go to the chunks of an array
            self.tasks[key] = Task(key, task.func, *task.args, **given)
        if counted:
            self.counted.append(key)
        return TaskRef(key)

    def argument(self, value: Any) -> Any:
        return self.include(value) if isinstance(value, Delayed) else value

    def include(self, delayed: Delayed) -> TaskRef:
        self.tasks.update(delayed.__dask_graph__())
        return TaskRef(delayed.key)

    def share(self, value: Any) -> TaskRef:
        """A value that many tasks need, so that it travels to each worker once."""
        if id(value) not in self._shared:
            key = self._key(type(value).__name__.lower())
            self.tasks[key], self._shared[id(value)] = DataNode(key, value), TaskRef(key)
        return self._shared[id(value)]

    def _key(self, name: str) -> str:
        return f"{name}-{2**32 - 1 - len(self.tasks):08x}{self._token}"  # of equals, dask starts the greatest key


def together(tasks: Iterable[Any]) -> Any:
    """An argument that is the list of these tasks' results."""
    return List(*tasks)


def distinct(tasks: Iterable[TaskRef]) -> Iterable[TaskRef]:
    return {task.key: task for task in tasks}.values()


def inline(function: Callable[..., Any], *arguments: Any) -> Any:
    """An argument that is worked out inside the task that takes it."""
    return Task(None, function, *arguments)


def after(tasks: Iterable[TaskRef], value: Any) -> Any:
    """An argument that is `value`, and makes its task wait for others."""
    return inline(_first, value, *distinct(tasks))


def _first(value: Any, *_: Any) -> Any:
    return value


def checked_call(version: str, function: Callable[..., Any], /, **arguments: Any) -> Any:
    require_version("A worker", code_version(), version)  # it may have joined after the cluster was checked
    reuse_freed_memory()
    return function(**arguments)
