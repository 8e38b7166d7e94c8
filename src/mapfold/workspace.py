"""A job's private folder for runs and other scratch files."""

import os
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager

import platformdirs

from mapfold.errors import UsageError


@contextmanager
def work_folder(work_dir: str | None) -> Iterator[str]:
    """A new folder that only this user can enter, removed at the end."""
    parent = os.path.abspath(work_dir or platformdirs.user_cache_dir("mapfold"))
    try:
        os.makedirs(parent, exist_ok=True)
        folder = tempfile.mkdtemp(prefix="job-", dir=parent)
    except OSError as error:
        raise UsageError(f"Cannot use {parent} as the work_dir: {error.strerror}. Name another.") from None
    try:
        yield folder
    finally:
        shutil.rmtree(folder, ignore_errors=True)
