"""The `kernel` decorator: Numba compilation that releases the GIL and is cached on disk.

Numba's own cache misses an edit to a callee or a constant in another file. So each kernel is cached under a hash of its
source file and of every Vedette source that the file imports, directly or indirectly. The cache is in the user's cache
directory, so a read-only installation works.

Only absolute, unindented import statements are followed. A test checks that a module with kernels loads no Vedette
source in any other way.
"""

import hashlib
import os
import pickle
import re
from collections.abc import Callable
from compression import zstd
from contextlib import suppress
from functools import cache, partial
from pathlib import Path
from typing import Any, Self, overload

import numba
from numba.core import caching, event
from numba.core.runtime import rtsys

from vedette.support.messages import log

_SOURCE_ROOT = Path(__file__).parents[2]
_IMPORT_PATTERN = re.compile(r"^(?:lazy )?(?:from (vedette[\w.]*) )?import (\([^)]*\)|.*)", re.MULTILINE)


def get_cache_directory() -> Path:
    """Return the directory for compiled code: `$XDG_CACHE_HOME/vedette`, by default `~/.cache/vedette`."""
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "vedette"


@cache
def _find_module_file(stem: Path) -> list[Path]:
    """Return the source of the module or package at `stem`, in a list that is empty if there is none."""
    return [path for path in (stem.with_suffix(".py"), stem / "__init__.py") if path.is_file()]


@cache
def _read_source(source: Path) -> tuple[str, list[Path]]:
    """Return the text of the file `source`, and the Vedette source files that it imports at its top level."""
    text = source.read_text(encoding="utf-8")
    modules = []
    for package, imported in _IMPORT_PATTERN.findall(text):
        names = re.findall(r"[\w.]+", imported)
        if package and _SOURCE_ROOT.joinpath(*package.split(".")).is_dir():
            modules += [package, *(f"{package}.{name}" for name in names)]
        else:
            modules += [package] if package else names
    stems = [_SOURCE_ROOT.joinpath(*module.split(".")) for module in modules if module.split(".")[0] == "vedette"]
    return text, [path for stem in stems for path in _find_module_file(stem)]


def find_dependencies(source: Path) -> list[Path]:
    """Return `source` and all Vedette source files that it imports, directly or indirectly."""
    sources = [source]
    for path in sources:
        sources += [imported for imported in dict.fromkeys(_read_source(path)[1]) if imported not in sources]
    return sources


@cache
def _hash_sources(source: Path) -> str:
    text = "".join(_read_source(path)[0] for path in find_dependencies(source))
    return hashlib.sha256(text.encode()).hexdigest()[:16]


class _SourceHashLocator(caching._CacheLocator):
    """Keys a kernel's cache by the content of its sources, so it stays valid after a reinstallation."""

    def __init__(self, function: Any, source_path: str) -> None:
        self._py_file, self._line_number = source_path, function.__code__.co_firstlineno

    @classmethod
    def from_function(cls, function: Any, source_path: str) -> Self:
        return cls(function, source_path)

    def get_cache_path(self) -> str:
        return str(get_cache_directory() / self.get_source_stamp())

    def get_source_stamp(self) -> str:
        return _hash_sources(Path(self._py_file))

    def get_disambiguator(self) -> str:
        return str(self._line_number)


class _CacheImplementation(caching.CompileResultCacheImpl):
    _locator_classes = (_SourceHashLocator,)


class _VerifiedCacheFile(caching.IndexDataCacheFile):
    """Treats a corrupt index or entry as missing, so the kernel is compiled again and the entry is overwritten."""

    def load(self, key: Any) -> Any:
        # Two processes that save at once can give one file name to two keys, so each entry holds its own key.
        stored_key, payload = super().load(key) or (None, None)
        return payload if stored_key == key else None

    def save(self, key: Any, payload: Any) -> None:
        super().save(key, (key, payload))

    def _load_index(self) -> dict[Any, str]:
        with suppress(Exception):  # Unpickling corrupt bytes can raise any exception.
            return dict(super()._load_index())
        return {}

    def _load_data(self, name: str) -> Any:
        with suppress(zstd.ZstdError, EOFError):
            return pickle.loads(zstd.decompress(Path(self._data_path(name)).read_bytes()))

    def _save_data(self, name: str, entry: Any) -> None:
        # Corrupt machine code would crash the process, so the frame has a checksum.
        with self._open_for_write(self._data_path(name)) as file:
            file.write(zstd.compress(self._dump(entry), options={zstd.CompressionParameter.checksum_flag: 1}))


class _KernelCache(caching.FunctionCache):
    """A cache whose errors never stop a command: the kernel is compiled instead."""

    _impl_class = _CacheImplementation

    def __init__(self, function: Any) -> None:
        super().__init__(function)
        self._cache_file = _VerifiedCacheFile(
            self.cache_path, self._impl.filename_base, self._impl.locator.get_source_stamp()
        )

    def load_overload(self, signature: Any, context: Any) -> Any:
        # Numba's version imports the whole compiler, and SciPy. Loading needs only the runtime.
        rtsys.initialize(context)
        return self._load_overload(signature, context)

    def save_overload(self, signature: Any, result: Any) -> None:
        try:
            self._save_overload(signature, result)
        except OSError as error:
            _warn_unwritable_cache(error.strerror)


@cache
def _warn_unwritable_cache(reason: str) -> None:
    log.warning(
        "Cannot write compiled code to %s: %s. The next start will compile again.", get_cache_directory(), reason
    )


@overload
def kernel[Function: Callable[..., Any]](function: Function, /) -> Function: ...
@overload
def kernel[Function: Callable[..., Any]](**options: Any) -> Callable[[Function], Function]: ...
def kernel(function: Any = None, /, **options: Any) -> Any:
    """Compile `function` on first use. `options` go to `numba.njit`; pass `boundscheck=True` for untrusted input."""
    if function is None:
        return partial(kernel, **options)
    compiled = numba.njit(function, **{"nogil": True, "error_model": "numpy", **options})
    compiled._cache = _KernelCache(function)
    return compiled


class _CompileNotifier(event.Listener):
    """Logs one message when the first compilation starts, to explain the delay."""

    has_logged = False

    def on_start(self, compile_event: Any) -> None:
        if not self.has_logged and compile_event.data["dispatcher"].py_func.__module__.startswith("vedette."):
            self.has_logged = True
            log.info("Compiling for this machine. This happens once, and can take a minute.")

    def on_end(self, compile_event: Any) -> None:
        pass


event.register("numba:compile", _CompileNotifier())
