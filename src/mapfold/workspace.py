"""A job's private folder for runs and other scratch files."""

import os
import shutil
import tempfile
import weakref

import platformdirs

from mapfold.errors import UsageError


class WorkFolder:
    """A new folder that only this user can enter. It goes when it is closed, or no longer referred to."""

    def __init__(self, work_dir: str | None) -> None:
        parent = os.path.abspath(work_dir or platformdirs.user_cache_dir("mapfold"))
        try:
            os.makedirs(parent, exist_ok=True)
            self.path = tempfile.mkdtemp(prefix="job-", dir=parent)
        except OSError as error:
            raise UsageError(
                f"Cannot use {parent} as the work_dir: {error.strerror}. Name another."
            ) from None
        self.close = weakref.finalize(self, _remove, self.path, os.getpid())

    def __reduce__(self) -> tuple[type, tuple[str]]:
        """Another process gets the path, and no say in when the folder goes."""
        return str, (self.path,)


def _remove(path: str, owner: int) -> None:
    if os.getpid() == owner:
        shutil.rmtree(path, ignore_errors=True)
