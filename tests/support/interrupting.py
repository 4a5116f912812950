"""Runs a script, and signals it at its first file operation after a path appears: SIGNAL PATTERN SCRIPT ARGUMENT...

A watcher in another process could be too late, and find the script finished.
"""

import os
import runpy
import sys
import threading
from pathlib import Path

_, sent, pattern, *sys.argv = sys.argv
once = threading.Lock()


def watch(event, _):
    if event in ("open", "os.mkdir", "os.rename") and any(Path().glob(pattern)) and once.acquire(blocking=False):
        os.kill(os.getpid(), int(sent))


sys.addaudithook(watch)
runpy.run_path(sys.argv[0], run_name="__main__")
