"""A file that defines an `MRJob`. Each task runs it afresh, as mrjob's tasks do."""

import os
import re
import sys
import types
from typing import Any, NamedTuple

from mapfold.errors import UsageError
from mapfold.mrjob import shim
from mapfold.mrjob.api.arguments import Launch
from mapfold.mrjob.api.job import MRJob, refusal


class Script(NamedTuple):
    path: str
    source: bytes
    name: str
    launch: Launch

    @classmethod
    def of(cls, module: types.ModuleType, source: bytes, launch: Launch) -> "Script":
        """The job is the class that the file runs, or else the only one that no other derives from."""
        jobs = {
            name: item
            for name, item in vars(module).items()
            if isinstance(item, type) and issubclass(item, MRJob) and item is not MRJob
        }
        named = [
            name
            for name in re.findall(r"^[^#\n]*?(\w+)(?:\(\))?\.run\(\)", source.decode("latin-1"), re.M)
            if name in jobs
        ]
        leaves = [
            name for name, job in jobs.items() if not any(job in other.__mro__[1:] for other in jobs.values())
        ]
        if len(found := list(dict.fromkeys(named)) or leaves) != 1:
            raise UsageError(f"{launch.path} must define one MRJob, or end with a call such as MyJob.run().")
        if dropped := [
            name
            for name in ("configure_options", "load_options", "run_mapper", "run_combiner", "run_reducer")
            if hasattr(jobs[found[0]], name)
        ]:
            raise refusal(dropped[0])
        return cls(os.path.abspath(launch.path), source, found[0], launch)

    def job_in(self, module: types.ModuleType) -> Any:
        kind = getattr(module, self.name)
        kind.mapfold_launch = self.launch
        return kind()

    def fresh_job(self) -> Any:
        shim.install()
        module = sys.modules["__job__"] = types.ModuleType("__job__")
        module.__file__ = self.path
        exec(compile(self.source, self.path, "exec"), vars(module))
        return self.job_in(module)
