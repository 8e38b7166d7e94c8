"""A worker process: runs the tasks that come down one pipe, and answers on another."""

import gc
import os
import pickle
import queue
import sys
import threading
import traceback
from typing import IO

import pyarrow as pa

from mapfold.errors import Error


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
            try:
                answer = pickle.loads(request).run()
            except Error as error:
                answer = error
            except Exception:
                answer = Error(f"A task failed inside mapfold:\n{traceback.format_exc()}")
            sys.stdout.flush()
            file.write(pickle.dumps(answer, pickle.HIGHEST_PROTOCOL))
            file.flush()
