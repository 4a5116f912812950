"""A worker's share of a `lightgbm.dask` fit, run in a child process.

When a peer dies, LightGBM may wait for it for minutes and then abort the whole process. A child can be stopped, and
its abort costs the worker nothing.
"""

import os
import pickle
import subprocess
import sys
import threading
from typing import Any

from lightgbm import LGBMRegressor
from lightgbm.basic import LightGBMError

from boundreg_dask.training import OPENMP

_children: dict[int, subprocess.Popen[bytes]] = {}  # by port


class RegressorApart(LGBMRegressor):
    """It takes one more parameter, `ports`: the one that each worker listens on, by the worker's address."""

    def fit(self, *columns: Any, **options: Any) -> "RegressorApart":
        from distributed import get_worker

        parameters = self.get_params()
        port = parameters["local_listen_port"] = parameters.pop("ports")[get_worker().address]
        environment = {**OPENMP, **os.environ, "PYTHONPATH": os.pathsep.join(sys.path)}
        with subprocess.Popen(
            [sys.executable, "-m", __name__], stdin=subprocess.PIPE, stdout=subprocess.PIPE, env=environment
        ) as child:
            assert child.stdin and child.stdout
            _children[port] = child
            try:
                pickle.dump((parameters, columns, options), child.stdin, protocol=5)
                child.stdin.flush()
                outcome = pickle.load(child.stdout)
            except (EOFError, OSError, pickle.UnpicklingError):
                outcome = LightGBMError("the process of a fit ended early, perhaps for lack of memory")
            finally:
                del _children[port]
                child.kill()
        if isinstance(outcome, Exception):
            raise outcome
        self.__dict__.update(outcome.__dict__)
        return self


def stop_fits(ports: list[int]) -> None:
    """On a worker: end the fits that were given these ports."""
    for child in filter(None, map(_children.get, ports)):
        child.kill()


def _main() -> None:
    results = os.fdopen(os.dup(sys.stdout.fileno()), "wb")
    os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())  # LightGBM prints its ports at any verbosity
    parameters, columns, options = pickle.load(sys.stdin.buffer)

    def end_with_the_worker() -> None:
        os.read(sys.stdin.fileno(), 1)
        os._exit(1)

    threading.Thread(target=end_with_the_worker, daemon=True).start()
    try:
        outcome: Any = LGBMRegressor(**parameters).fit(*columns, **options)
    except Exception as error:
        outcome = error
    with results:
        pickle.dump(outcome, results)


if __name__ == "__main__":
    _main()
