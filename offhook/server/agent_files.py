"""The files that an agent is made of: which they are, whether they changed, and a fresh import."""

import importlib
import os
import sys
import sysconfig
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader
from pathlib import Path
from types import CodeType
from typing import Any

Stamps = dict[str, tuple[int, ...] | None]

_LIBRARIES = (Path(sysconfig.get_path("stdlib")), Path(__file__).parents[1])
_INSTALLED = {"site-packages", "dist-packages"}
# Prompts and settings. JSON, CSV and the like are left out, since tools often write those.
_TEXTS = (".txt", ".md", ".j2", ".jinja", ".toml", ".yaml", ".yml")


class FreshLoader(SourceFileLoader):
    """Python's bytecode cache misses a save that keeps a file's size and its second."""

    def get_code(self, fullname: str) -> CodeType:
        return self.source_to_code(self.get_data(self.path), self.path)


class AgentFiles:
    """An import finder, which notes the modules that come from the agent's or the working folder.

    Their few files are polled, which also works on a container's mounts, and needs no watch on a
    whole tree with a virtual environment in it.
    """

    def __init__(self, file: Path | None) -> None:
        self._folders = [Path.cwd(), *([file.parent] if file else [])]
        self._file = file
        self._modules = {"__agent__"}
        self._as_read: Stamps = {}
        self._sought: Stamps = {}  # where a module that was not found would be
        self._importer: int | None = None  # the thread
        sys.meta_path.insert(sys.meta_path.index(PathFinder), self)
        sys.addaudithook(self._on_audit)

    def close(self) -> None:
        sys.meta_path.remove(self)

    def changes(self) -> Stamps:
        """The files that are no longer as they were read."""
        then = self._as_read.copy()
        return {path: now for path in then if (now := _stamp(path)) != then[path]}

    @contextmanager
    def importing(self) -> Iterator[None]:
        """Imports within it run the agent's modules anew. If it fails, the old ones return."""
        old = self._take_modules()
        watched = {path: _stamp(path) for path in self._as_read.copy()}
        self._as_read, self._sought, self._importer = {}, {}, threading.get_ident()
        if self._file:
            self._note(str(self._file))
        importlib.invalidate_caches()
        try:
            yield
        except BaseException:
            self._take_modules()
            sys.modules.update(old)
            self._as_read = watched | self._sought | self._as_read
            raise
        finally:
            self._importer = None

    def find_spec(
        self, name: str, path: Sequence[str] | None = None, target: object = None
    ) -> ModuleSpec | None:
        spec = PathFinder.find_spec(name, path)
        if not spec:
            for folder in filter(self._is_own, path or sys.path):
                stem = os.path.join(folder, name.rpartition(".")[2])
                self._sought |= {each: _stamp(each) for each in (stem, f"{stem}.py")}
        elif isinstance(spec.loader, SourceFileLoader) and self._is_own(spec.loader.path):
            self._modules.add(name)
            self._note(spec.loader.path)
            spec.loader = FreshLoader(name, spec.loader.path)
        elif not spec.origin and all(map(self._is_own, spec.submodule_search_locations or ())):
            self._modules.add(name)  # a folder with no __init__.py, which holds its old modules
        return spec

    def _on_audit(self, event: str, args: tuple[Any, ...]) -> None:
        if event == "open" and self._importer == threading.get_ident():
            path, mode = str(args[0]), args[1]
            if mode == "r" and path.endswith(_TEXTS) and self._is_own(path):
                self._note(os.path.abspath(path))

    def _note(self, path: str) -> None:
        self._as_read.setdefault(path, _stamp(path))

    def _is_own(self, place: str) -> bool:
        path = Path(os.path.abspath(place))
        library = _INSTALLED & {*path.parts} or any(map(path.is_relative_to, _LIBRARIES))
        return not library and any(map(path.is_relative_to, self._folders))

    def _take_modules(self) -> dict[str, Any]:
        return {name: sys.modules.pop(name) for name in {*self._modules} if name in sys.modules}


def _stamp(path: str) -> tuple[int, ...] | None:
    try:
        status = os.stat(path)
    except OSError:
        return None
    return status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns
