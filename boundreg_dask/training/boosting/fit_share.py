"""A worker's share of a fit. What LightGBM exchanges goes between the workers' own ports, under dask's own TLS."""

import asyncio
import os
import pickle
import subprocess
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from queue import Empty, SimpleQueue
from types import SimpleNamespace
from typing import Any

import distributed
from distributed.comm import Comm, connect

from boundreg_dask.forest.tables import Forest
from boundreg_dask.training import OPENMP
from boundreg_dask.training.boosting import fit_process
from boundreg_dask.training.boosting.local_boosting import BoostingRound, Samples

_OPERATION = "boundreg-fit-block"


class FitBroken(Exception):
    """The fit has lost a member, and may be tried again."""


@dataclass
class _Share:
    inboxes: list[SimpleQueue[bytes | None]]  # by the sender's rank; None says that the fit was stopped
    children: list[subprocess.Popen[bytes]] = field(default_factory=list)


_shares: dict[tuple[str, int], _Share] = {}  # by fit and rank, since one process may hold several workers


def open_share(fit: str, team: Sequence[str], dask_worker: Any) -> None:
    """On each worker, before any starts: be ready for the peers' blocks."""
    _shares[fit, team.index(dask_worker.address)] = _Share([SimpleQueue() for _ in team])
    dask_worker.handlers[_OPERATION] = _receive


def close_share(fit: str, team: Sequence[str], dask_worker: Any) -> None:
    """On each worker: stop its share, if that is still running."""
    if share := _shares.pop((fit, team.index(dask_worker.address)), None):
        for inbox in share.inboxes:
            inbox.put(None)
        for child in share.children:
            child.kill()


def _receive(fit: str, receiver: int, sender: int, block: bytes) -> None:
    if share := _shares.get((fit, receiver)):
        share.inboxes[sender].put(block)


def fit_share(
    parts: list[Samples], plan: BoostingRound, fit: str, team: Sequence[str], patience: float
) -> list[Forest]:
    """The task of each worker in the team. All return the same forests."""
    worker = distributed.get_worker()
    rank = team.index(worker.address)
    distributed.secede()  # or another team would wait for the samples that lie here
    plain: Any = SimpleNamespace(**dict(plan.settings))  # their class would make the child import the whole package
    plan = plan._replace(settings=plain)
    try:
        share = _shares[fit, rank]
        with _child() as child, _Peers(worker, fit, team, rank) as peers:
            assert child.stdin and child.stdout
            share.children.append(child)
            fit_process.send((parts, plan, worker.state.nthreads, rank, len(team)), child.stdin)
            while (message := pickle.load(child.stdout))[0] not in ("forests", "error"):
                if message[0] == "exchange":
                    peers.send(message[1])
                    fit_process.send(_collect(share, rank, patience), child.stdin)
    except (KeyError, EOFError, OSError, pickle.UnpicklingError) as error:
        raise FitBroken(f"a share ended early, perhaps for lack of memory: {error!r}") from error
    kind, outcome = message
    if kind == "error":
        raise outcome
    return outcome


def _collect(share: _Share, rank: int, patience: float) -> list[bytes | None]:
    try:
        blocks = [b"" if sender == rank else inbox.get(timeout=patience) for sender, inbox in enumerate(share.inboxes)]
    except Empty:
        raise FitBroken(f"a worker sent nothing for {patience:g} s") from None
    if None in blocks:
        raise FitBroken("it was stopped")
    return blocks


@contextmanager
def _child() -> Iterator[subprocess.Popen[bytes]]:
    environment = {**OPENMP, **os.environ, "PYTHONPATH": os.pathsep.join(sys.path)}
    command = [sys.executable, "-m", fit_process.__name__]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, env=environment) as child:
        try:
            yield child
        finally:
            child.kill()


class _Peers:
    """A comm to each other worker, used from a task's thread."""

    def __init__(self, worker: Any, fit: str, team: Sequence[str], rank: int) -> None:
        self._worker, self._header = worker, {"op": _OPERATION, "reply": False, "fit": fit, "sender": rank}
        self._addresses = {peer: address for peer, address in enumerate(team) if peer != rank}
        self._comms: dict[int, Comm] = {}

    def send(self, blocks: list[bytes]) -> None:
        self._on_loop(self._send(blocks))

    async def _send(self, blocks: list[bytes]) -> None:
        for peer, address in self._addresses.items():
            if peer not in self._comms:
                self._comms[peer] = await connect(address, **self._worker.connection_args)
            await self._comms[peer].write(self._header | {"receiver": peer, "block": blocks[peer]})

    async def _close(self) -> None:
        for comm in self._comms.values():
            with suppress(OSError):
                await comm.close()  # it first sends what is left

    def _on_loop(self, coroutine: Any) -> None:
        asyncio.run_coroutine_threadsafe(coroutine, self._worker.loop.asyncio_loop).result()

    def __enter__(self) -> "_Peers":
        return self

    def __exit__(self, failure: Any, *_: Any) -> None:
        if failure:
            for comm in self._comms.values():
                self._worker.loop.add_callback(comm.abort)
        else:
            self._on_loop(self._close())
