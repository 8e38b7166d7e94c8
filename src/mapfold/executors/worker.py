"""A worker process: runs the tasks that come down one pipe, and answers on another."""

import fcntl
import gc
import os
import pickle
import queue
import sys
import threading
from typing import IO

import pyarrow as pa

from mapfold.executors.base import answer


def _listen(requests: IO[bytes], inbox: queue.SimpleQueue[bytes]) -> None:
    """Pass tasks on, and end the process as soon as the driver is gone, even within a task."""
    try:
        while True:
            inbox.put(pickle.load(requests))
    finally:
        os._exit(0)


def serve(requests: int, answers: int, lifeline: int) -> None:
    for pipe in (requests, answers, lifeline):
        os.set_inheritable(pipe, False)
    # On Linux, SIGIO ends the process when this pipe closes, even if a task never lets the listener run.
    fcntl.fcntl(lifeline, fcntl.F_SETOWN, os.getpid())
    fcntl.fcntl(lifeline, fcntl.F_SETFL, os.O_ASYNC)
    pa.set_cpu_count(1)
    inbox: queue.SimpleQueue[bytes] = queue.SimpleQueue()
    threading.Thread(target=_listen, args=(os.fdopen(requests, "rb"), inbox), daemon=True).start()
    gc.freeze()
    with os.fdopen(answers, "wb") as file:
        while True:
            try:
                request = inbox.get(timeout=1)
            except queue.Empty:
                pa.default_memory_pool().release_unused()
                request = inbox.get()
            result = answer(request)
            sys.stdout.flush()
            file.write(result)
            file.flush()
