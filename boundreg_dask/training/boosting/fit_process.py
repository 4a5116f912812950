"""The child process in which a worker fits its share. It talks only to that worker, through pipes.

LightGBM cannot be interrupted while it waits for a peer that has died. A child can be killed at no cost to the worker.
"""

import os
import pickle
import sys
from typing import IO, Any


def send(message: Any, pipe: IO[bytes]) -> None:
    pickle.dump(message, pipe, protocol=5)
    pipe.flush()


def _main() -> None:
    to_worker = os.fdopen(os.dup(sys.stdout.fileno()), "wb")
    os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())  # LightGBM prints some things at any verbosity
    optional: dict[str, Any] = dict.fromkeys(("sklearn", "pandas", "pyarrow"))
    sys.modules.update(optional)  # LightGBM would import them if it could, which takes as long as a small fit

    from boundreg_dask.training.boosting.collectives import join_network
    from boundreg_dask.training.boosting.local_boosting import fit_samples

    parts, plan, threads, rank, size = pickle.load(sys.stdin.buffer)

    def exchange(blocks: list[bytes]) -> list[bytes]:
        own, blocks[rank] = blocks[rank], b""
        send(("exchange", blocks), to_worker)
        received = pickle.load(sys.stdin.buffer)  # if the worker has gone, this fails, and so the process ends
        received[rank] = own
        return received

    try:
        join_network(rank, size, exchange)
        forests = fit_samples(parts, plan, threads, lambda _: send(("tree", None), to_worker), machines=size)
        send(("forests", forests), to_worker)
    except BrokenPipeError:
        os._exit(1)
    except Exception as error:
        send(("error", error), to_worker)


if __name__ == "__main__":
    _main()
