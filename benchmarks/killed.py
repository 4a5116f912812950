"""Runs the command, which never gets to its end: python -m benchmarks.killed RENAMES COMMAND...

It is killed just before that rename of its publishing, counted from 1, and at the latest just before the last step.
"""

import itertools
import os
import runpy
import signal
import sys

_, last, *sys.argv = sys.argv
renames = itertools.repeat(None)  # they count once the results are built


def watch(event, arguments):
    global renames
    ending = event == "os.remove" and str(arguments[0]).endswith("job.json")
    if ending or (event == "os.rename" and next(renames) == int(last)):
        os.kill(os.getpid(), signal.SIGKILL)
    if event == "os.rename" and str(arguments[1]).endswith("built.mark"):
        renames = itertools.count(1)


sys.addaudithook(watch)
runpy.run_path(sys.argv[0], run_name="__main__")
