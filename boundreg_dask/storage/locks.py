"""One job at a time in a folder."""

import threading
import time
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field

import filelock
from upath import UPath

from boundreg_dask.errors import InputError
from boundreg_dask.storage.guard import guarded
from boundreg_dask.storage.paths import check_writable, is_local, remove

LOCK_NAME = "lock"
HEARTBEAT, STALE = 3.0, 20.0  # seconds


class LockLost(InputError):
    pass


@dataclass
class Lease:
    """Object storage has no locks. The holder keeps rewriting an object; one that stands still has lost its holder."""

    path: UPath
    name: str
    holder: bytes = field(default_factory=lambda: uuid.uuid4().bytes)
    renewed: float = 0.0  # by the wall clock, which also runs while a machine sleeps

    def write(self, **condition: str) -> None:
        asked = time.time()
        self.path.fs.pipe_file(self.path.path, self.holder + uuid.uuid4().bytes, **condition)
        self.renewed = asked

    def renew(self) -> None:
        tag = self.path.fs.info(self.path.path)["ETag"]
        self.confirm()
        self.write(IfMatch=tag)

    def confirm(self) -> None:
        """Ask the storage whether the lease is still ours. A copy of it on a worker may ask too."""
        with suppress(FileNotFoundError):
            if self.path.fs.cat_file(self.path.path).startswith(self.holder):
                return
        self.renewed = 0.0
        raise LockLost(f"Another job took over {self.name} while this one stood still, so this one has stopped.")

    def check(self) -> None:
        """The same, at no cost while no other job can have taken over."""
        if time.time() - self.renewed > STALE / 2:
            self.confirm()


@contextmanager
def locked(folder: UPath, name: object) -> Iterator[Lease | None]:
    """The lock leaves nothing behind: not even `folder`, if that is empty. A local one needs no lease."""
    check_writable(folder)
    busy = InputError(f"Another job is writing to {name}. Wait for it to end, or choose another folder.")
    if is_local(folder):
        with _file_lock(folder / LOCK_NAME, name, busy):
            yield None
    else:
        lease = Lease(folder / LOCK_NAME, str(name))
        _acquire(lease, busy)
        with _renewed(lease):
            yield lease


def empty(folder: UPath, *kept: str) -> None:
    """Remove what a locked folder holds, but for its lock."""
    for path in list(folder.iterdir()):
        if path.name not in (LOCK_NAME, *kept):
            remove(path)


@contextmanager
def _file_lock(path: UPath, name: object, busy: InputError) -> Iterator[None]:
    lock = filelock.FileLock(str(path))
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        lock.acquire(blocking=False)
    except filelock.Timeout:
        raise busy from None
    except OSError as error:
        raise InputError(f"{name} cannot be written ({error.strerror}). Choose another folder.") from None
    try:
        yield
    finally:
        # After the release, the file may be the next job's. Only Windows protects it then, by deleting no open file.
        try:
            path.unlink(missing_ok=True)
        except PermissionError:
            lock.release()
            with suppress(OSError):
                path.unlink()
        finally:
            lock.release()
        with suppress(OSError):
            path.parent.rmdir()


def _acquire(lease: Lease, busy: InputError) -> None:
    files, key = lease.path.fs, lease.path.path
    condition = {"mode": "create"}
    with suppress(FileNotFoundError):
        seen, deadline = files.info(key)["ETag"], time.monotonic() + STALE
        while time.monotonic() < deadline:
            time.sleep(HEARTBEAT / 3)
            if files.info(key)["ETag"] != seen:
                raise busy
        condition = {"IfMatch": seen}  # of several jobs that found the same dead holder, one succeeds
    try:
        lease.write(**condition)
    except OSError as error:
        if isinstance(error, FileExistsError) or "PreconditionFailed" in str(error.__cause__):
            raise busy from None
        raise InputError(f"{lease.name} cannot be written ({error}). Check the bucket and the credentials.") from None


@contextmanager
def _renewed(lease: Lease) -> Iterator[None]:
    stopped = threading.Event()

    def keep_renewing() -> None:
        while not stopped.wait(HEARTBEAT):
            with suppress(Exception):  # the network may come back; if the lease is lost, `check` stops the job
                lease.renew()

    heartbeat = threading.Thread(target=keep_renewing, daemon=True)
    heartbeat.start()
    try:
        with guarded(lease.check):
            yield
    finally:
        stopped.set()
        heartbeat.join()
        lease.confirm()  # a lost lease also explains any other error
        lease.path.fs.rm_file(lease.path.path)
