"""Digests of plans and tasks that are the same in another process, if nothing that matters has changed.

A pickle will not do as it is: it has the order of sets, line numbers and random tokens in it. Two
things that are alike may still get different digests, which costs only some work done again.
"""

import hashlib
import pickle
import sys
import types
import weakref
from typing import Any

from mapfold.context import PerWorker
from mapfold.pickling import Captured, CodePickler

_CODE = (
    "code",
    "consts",
    "names",
    "varnames",
    "freevars",
    "cellvars",
    "flags",
    "argcount",
    "kwonlyargcount",
    "exceptiontable",
)
_known: weakref.WeakKeyDictionary[Captured, str] = weakref.WeakKeyDictionary()


class _Hash:
    def __init__(self) -> None:
        self.hash = hashlib.sha256()

    def write(self, data: Any) -> None:
        self.hash.update(memoryview(data))


class _CodeHasher(CodePickler):
    def persistent_id(self, obj: Any) -> Any:
        if type(obj) is set or type(obj) is frozenset:
            return type(obj), sorted(obj, key=repr)
        return None

    def reducer_override(self, obj: Any) -> Any:
        if isinstance(obj, types.CodeType):
            return tuple, ([getattr(obj, f"co_{name}") for name in _CODE],)
        if (
            isinstance(obj, types.ModuleType) and sys.modules.get(obj.__name__) is not obj
        ):  # captured by value
            return tuple, (), vars(obj)
        if isinstance(obj, PerWorker):
            return tuple, (), obj.load
        reduced = super().reducer_override(obj)
        if isinstance(obj, type) and reduced is not NotImplemented and len(reduced) == 6:
            return (tuple, (obj.__bases__,), *reduced[2:])  # without cloudpickle's random name for it
        return reduced


class _DataHasher(pickle.Pickler):
    def reducer_override(self, obj: Any) -> Any:
        if isinstance(obj, Captured):
            if obj not in _known:
                _known[obj] = _of_code(obj)
            return str, (_known[obj],)
        return NotImplemented


def _of_code(captured: Captured) -> str:
    try:
        hasher = _CodeHasher(sink := _Hash(), by_value=False)
        hasher.with_settings = True
        hasher.dump(captured.load())
    except Exception:  # its own pickle is the stricter test
        return hashlib.sha256(captured.data).hexdigest()
    return sink.hash.hexdigest()


def digest(data: Any) -> str:
    """For data without cycles, which may hold captured functions."""
    hasher = _DataHasher(sink := _Hash(), pickle.HIGHEST_PROTOCOL)
    hasher.fast = True  # no memo, so it is all one whether equal objects are the same
    hasher.dump(data)
    return sink.hash.hexdigest()[:24]
