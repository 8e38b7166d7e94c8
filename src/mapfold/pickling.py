"""Moves users' functions and values between processes.

Users' own functions travel by value, with the variables they use; installed packages travel by
name. A class that cannot be imported (one from a script or notebook) travels once, with the
functions, and values then refer to it by a token.
"""

import functools
import io
import marshal
import os
import pickle
import pkgutil
import site
import sys
import sysconfig
import threading
import types
import weakref
import zlib
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import Any

import cloudpickle

from mapfold.errors import TaskError

_INSTALLED = tuple(
    os.path.join(folder, "")
    for folder in (
        *(sysconfig.get_path(name) for name in ("stdlib", "purelib", "platlib")),
        site.getusersitepackages(),
        os.path.dirname(__file__),
    )
)

_tokens: dict[type, bytes] = {}
_classes: dict[bytes, type] = {}
_defined_here: set[bytes] = set()
_sentinels: dict[bytes, object] = {}
_sentinel_tokens: dict[int, bytes] = {}
_sent_from_here: weakref.WeakSet[type] = weakref.WeakSet()
_numbers: Counter[str] = Counter()
_by_value_lock = threading.RLock()


def user_modules() -> list[types.ModuleType]:
    """The imported modules that are neither installed nor in the standard library."""
    return [module for name, module in list(sys.modules.items()) if _is_users(name, module)]


def module_stamps() -> dict[str, int | None]:
    """A checksum of the file of each of the user's modules."""
    return {path: checksum_of(path) for path in (module.__file__ or "" for module in user_modules())}


def checksum_of(path: str) -> int | None:
    return _checksum(path, stamp_of(path))


@functools.lru_cache(4096)
def _checksum(path: str, stamp: object) -> int | None:
    with suppress(OSError), open(path, "rb") as file:
        return zlib.crc32(file.read())
    return None


def stamp_of(path: str) -> tuple[int, int] | None:
    try:
        status = os.stat(path)
    except OSError:
        return None
    return status.st_size, status.st_mtime_ns


def _is_users(name: str, module: object) -> bool:
    if type(module) is not types.ModuleType or name == "__main__" or module.__name__ != name:
        return False
    path = vars(module).get("__file__") or ""
    return path.endswith(".py") and not path.startswith(_INSTALLED) and "site-packages" not in path


def is_installed(name: str) -> bool:
    return name != "__main__" and name in sys.modules and not _is_users(name, sys.modules[name])


def _cached(function: Callable[..., Any], parameters: dict[str, Any]) -> Any:
    return functools.lru_cache(**parameters)(function)


def _class(token: bytes) -> type:
    return _classes[token]


def _fill_class(cls: type, parts: tuple[bytes, Callable[[type, Any], None], Any]) -> None:
    token, fill, state = parts
    if token not in _defined_here:  # the user's own class object is never altered
        fill(cls, state)
        _tokens[cls], _classes[token] = token, cls


def _sentinel(token: bytes, original: object = None) -> object:
    if token not in _sentinels:
        _sentinels[token] = object() if original is None else original
        _sentinel_tokens[id(_sentinels[token])] = token
    return _sentinels[token]


def _module(name: str) -> types.ModuleType:
    return types.ModuleType(name)


class _Pickler(cloudpickle.Pickler):  # type: ignore[misc]
    def reducer_override(self, obj: Any) -> Any:
        if type(obj) is object:  # `is` against a sentinel must hold across functions
            in_code = isinstance(self, CodePickler)  # then a resumed run gives it the same token
            token = _sentinel_tokens.get(id(obj)) or (_numbered("object") if in_code else os.urandom(16))
            _sentinel(token, obj)
            return _sentinel, (token,)
        if isinstance(obj, types.CodeType):  # cloudpickle would drop the file name that tracebacks need
            return marshal.loads, (marshal.dumps(obj),)
        if isinstance(obj, functools._lru_cache_wrapper) and not is_installed(obj.__module__):
            return _cached, (obj.__wrapped__, obj.cache_parameters())  # it would go by name
        return super().reducer_override(obj)


class _ValuePickler(_Pickler):
    def reducer_override(self, obj: Any) -> Any:
        if not isinstance(obj, type):
            return super().reducer_override(obj)
        if obj not in _tokens:
            reduced = super().reducer_override(obj)
            if not (_scratch.declaring and _is_definition(reduced)):
                return reduced
        return _class, (_token_of(obj),)


class CodePickler(_Pickler):
    def __init__(self, file: Any, by_value: bool) -> None:
        super().__init__(file, pickle.HIGHEST_PROTOCOL)
        self._by_value = self.with_settings = by_value

    def reducer_override(self, obj: Any) -> Any:
        if self._by_value and isinstance(obj, types.FunctionType):
            module = sys.modules.get(obj.__module__)
            if _is_users(obj.__module__, module):
                with _by_value_lock:
                    return self._function_by_value(obj, module)
        if self._by_value and isinstance(obj, types.ModuleType) and _is_plain_user_module(obj):
            return _module, (obj.__name__,), {k: v for k, v in vars(obj).items() if k[:2] != "__"}
        reduced = super().reducer_override(obj)
        if (
            self.with_settings
            and reduced is NotImplemented
            and isinstance(obj, type)
            and _is_users(obj.__module__, sys.modules.get(obj.__module__))
        ):
            _sent_from_here.add(obj)
            return (
                pkgutil.resolve_name,
                (f"{obj.__module__}:{obj.__qualname__}",),
                _settings(obj),
                None,
                None,
                _set_settings,
            )
        if isinstance(obj, type) and _is_definition(reduced):
            make, arguments, state, _, _, fill = reduced
            return make, arguments, (_token_of(obj), fill, state), None, None, _fill_class
        return reduced

    def _function_by_value(self, function: types.FunctionType, module: Any) -> Any:
        if module.__name__ in cloudpickle.list_registry_pickle_by_value():
            return super().reducer_override(function)
        cloudpickle.register_pickle_by_value(module)
        try:
            return super().reducer_override(function)
        finally:
            cloudpickle.unregister_pickle_by_value(module)


def _settings(cls: type) -> list[tuple[Any, str, Any]]:
    """The plain data of an importable class, and of its methods' module, which the program may have changed."""
    methods = [getattr(item, "__func__", item) for item in vars(cls).values()]
    used = {
        name for item in methods if isinstance(item, types.FunctionType) for name in _names(item.__code__)
    }
    found: list[Any] = [
        (base, *item)
        for base in cls.__mro__
        if base.__module__ == cls.__module__
        for item in vars(base).items()
    ]
    found += [
        (cls.__module__, *item) for item in vars(sys.modules[cls.__module__]).items() if item[0] in used
    ]
    return [
        (owner, name, value)
        for owner, name, value in found
        if type(value).__module__ in ("builtins", "datetime", "decimal", "pathlib")
        and not (callable(value) or hasattr(value, "__get__"))
        and not isinstance(value, types.ModuleType)
        and not (name.startswith("_") and name.endswith("_"))
    ]


def _set_settings(cls: type, settings: list[tuple[Any, str, Any]]) -> None:
    for owner, name, value in (
        () if cls in _sent_from_here else settings
    ):  # the user's own class is never altered
        with suppress(AttributeError, TypeError):
            setattr(sys.modules[owner] if isinstance(owner, str) else owner, name, value)


def _is_definition(reduced: Any) -> bool:
    """Whether cloudpickle has reduced a class to its definition, and not to its name."""
    return reduced is not NotImplemented and len(reduced) == 6


def _is_plain_user_module(module: types.ModuleType) -> bool:
    return _is_users(module.__name__, module) and not hasattr(module, "__path__")


def _numbered(name: str) -> bytes:
    _numbers[name] += 1
    return f"{name}#{_numbers[name]}".encode()


def _token_of(cls: type) -> bytes:
    if cls not in _tokens:
        token = _tokens[cls] = _numbered(f"{cls.__module__}.{cls.__qualname__}")
        _classes[token] = cls
        _defined_here.add(token)
    return _tokens[cls]


def _dump_code(obj: Any, by_value: bool) -> bytes:
    file = io.BytesIO()
    CodePickler(file, by_value).dump(obj)
    return file.getvalue()


class Captured:
    """A function or aggregate, with the variables it uses, as they were when it was captured."""

    def __init__(self, obj: Any) -> None:
        self.name: str = getattr(obj, "__name__", None) or type(obj).__name__
        try:
            self.data = _dump_code(obj, by_value=True)
        except Exception:
            try:  # a module with a lock or connection of its own can still be imported
                self.data = _dump_code(obj, by_value=False)
            except Exception as error:
                raise TaskError(
                    f"{self.name} cannot be sent to a worker: {_culprit(obj, set()) or 'it'} cannot be "
                    f"pickled ({error}). Make such an object inside the function, or with mf.per_worker."
                ) from None

    def load(self) -> Any:
        """A fresh copy, which shares no state with other copies."""
        return pickle.loads(self.data)


def class_definitions() -> list[Captured]:
    """The classes that values may refer to by token. A worker loads them before each task."""
    definitions = []
    for token, cls in list(_classes.items()):
        if token in _defined_here:
            with suppress(TaskError):  # it will be reported if a function uses it
                definitions.append(Captured(cls))
    return definitions


@contextmanager
def declaring() -> Iterator[None]:
    """Let values that are pickled before a job starts refer to their classes by token."""
    _scratch.declaring = True
    try:
        yield
    finally:
        _scratch.declaring = False


def variables(obj: Any) -> Iterator[tuple[str, Any]]:
    """What a function or an object refers to, by name."""
    if isinstance(obj, types.FunctionType):
        code = obj.__code__
        for name, cell in zip(code.co_freevars, obj.__closure__ or ()):
            with suppress(ValueError):  # it has no value yet
                yield name, cell.cell_contents
        yield from ((name, obj.__globals__[name]) for name in _names(code) if name in obj.__globals__)
        yield from zip(reversed(code.co_varnames[: code.co_argcount]), reversed(obj.__defaults__ or ()))
    elif isinstance(obj, types.MethodType):
        yield from (("self", obj.__self__), (obj.__name__, obj.__func__))
    elif isinstance(obj, functools.partial):
        yield from (("func", obj.func), ("args", obj.args), *obj.keywords.items())
    else:
        yield from getattr(obj, "__dict__", {}).items()


def _names(code: types.CodeType) -> Iterator[str]:
    yield from code.co_names
    for constant in code.co_consts:
        if isinstance(constant, types.CodeType):
            yield from _names(constant)


def _culprit(obj: Any, seen: set[int]) -> str | None:
    """Name the innermost variable that stops `obj` from being pickled."""
    seen.add(id(obj))
    for name, value in variables(obj):
        if id(value) not in seen:
            try:
                _dump_code(value, by_value=False)
            except Exception:
                return _culprit(value, seen) or f"the variable {name!r}"
    return None


class _Scratch(threading.local):
    declaring = False

    def __init__(self) -> None:
        self.file = io.BytesIO()
        self.pickler = _ValuePickler(self.file, pickle.HIGHEST_PROTOCOL)


_scratch = _Scratch()
_PLAIN = frozenset({type(None), bool, int, float, str, bytes})


def dumps(value: Any) -> bytes:
    """Pickle one value."""
    if type(value) in _PLAIN:
        return pickle.dumps(value, pickle.HIGHEST_PROTOCOL)
    file, pickler = _scratch.file, _scratch.pickler
    try:
        pickler.dump(value)
        return file.getvalue()
    finally:
        pickler.clear_memo()
        file.seek(0)
        file.truncate()
