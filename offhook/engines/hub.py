"""Model files: downloaded once, and converted once."""

import hashlib
import shutil
import sys
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import platformdirs
from huggingface_hub import hf_hub_download, try_to_load_from_cache

from offhook.core.errors import Failure, OffhookError, first_line
from offhook.core.validation import read_json
from offhook.engines import progress


def fetch(model: str, file: str) -> Path:
    """One file of a folder or of a Hugging Face repository. A cached file needs no network."""
    if Path(model).expanduser().is_dir():
        path = Path(model).expanduser() / file
        if not path.is_file():
            raise Failure(f"the model folder {model} has no {file}")
        return path
    try:
        cached = try_to_load_from_cache(model, file)
        if isinstance(cached, str):
            return Path(cached)
        logged: Any = partial(progress.LoggedBar, f"{Path(file).name} of {model}")
        bar = None if sys.stderr and sys.stderr.isatty() else logged
        return Path(hf_hub_download(model, file, tqdm_class=bar))
    except Exception as error:
        raise Failure(f"cannot download {file} of {model}", first_line(error)) from error


def fetch_json(model: str, file: str) -> Any:
    return read_json(fetch(model, file).read_bytes(), lenient=True)


def weight_files(model: str) -> list[Path]:
    """A model's safetensors: one file, or its shards."""
    try:
        return [fetch(model, "model.safetensors")]
    except OffhookError as whole:
        try:
            index = fetch_json(model, "model.safetensors.index.json")
        except OffhookError:
            raise whole from None
    return [fetch(model, shard) for shard in sorted(set(index["weight_map"].values()))]


def conversion(kind: str, source: object) -> Path:
    """The cache folder for `source`. It is whole or absent."""
    name = f"{kind}-{hashlib.sha256(repr(source).encode()).hexdigest()[:16]}"
    return platformdirs.user_cache_path("offhook", ensure_exists=True) / name


def converted(kind: str, source: object, convert: Callable[[Path], None]) -> Path:
    """The same, which `convert` fills once."""
    if not (folder := conversion(kind, source)).is_dir():
        name = kind.partition("-")[0]
        progress.log.info("preparing the %s model for this computer; this is done only once", name)
        draft = Path(tempfile.mkdtemp(dir=folder.parent, prefix=".draft-"))
        try:
            convert(draft)
            draft.rename(folder)
        except OSError:
            if not folder.is_dir():  # or else another process got there first
                raise
        finally:
            shutil.rmtree(draft, ignore_errors=True)
    return folder
