"""A worker process: runs the tasks that come down one pipe, and answers on another."""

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


def serve(requests: int, answers: int) -> None:
    for pipe in (requests, answers):
        os.set_inheritable(pipe, False)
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
