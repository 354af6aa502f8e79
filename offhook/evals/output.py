"""The folder that a run's results go into. Another program's files are never written over."""

import json
import tempfile
from pathlib import Path

from offhook.core.errors import OffhookError
from offhook.core.validation import read_json
from offhook.evals import junit, report
from offhook.evals.results import Run

REPORT, JUNIT, RESULTS = "report.html", "junit.xml", "results.json"
_MARKS = b"<!-- Written by offhook eval. -->", b'"written_by": "offhook eval"'


def prepare(folder: Path) -> None:
    """Fail before the calls are made, and not after."""
    try:
        if not folder.is_dir():
            folder.mkdir(parents=True)
            (folder / ".gitignore").write_text("*\n")  # a replay's report holds a caller's words
        tempfile.TemporaryFile(dir=folder).close()
    except OSError as error:
        raise OffhookError(f"cannot write to {folder}: {error.strerror}") from None
    _check_ours(folder)


def last_scores(folder: Path) -> dict[str, tuple[int, int]]:
    """There are none if there was no last run, or if its file is damaged."""
    try:
        return Run.model_validate(read_json((folder / RESULTS).read_bytes(), lenient=True)).scores
    except (OSError, ValueError):
        return {}


def write(folder: Path, run: Run) -> None:
    _check_ours(folder)  # another program may have written there since
    results = json.dumps({"written_by": "offhook eval"} | run.model_dump(), default=str, indent=1)
    for name, text in (REPORT, report.render(run)), (JUNIT, junit.render(run)), (RESULTS, results):
        try:
            (folder / name).write_text(text, "utf-8", errors="replace")
        except OSError as error:
            raise OffhookError(f"cannot write {folder / name}: {error.strerror}") from None


def _check_ours(folder: Path) -> None:
    """Each file of ours has a mark on its second line."""
    for path in (folder / name for name in (REPORT, JUNIT, RESULTS)):
        try:
            with path.open("rb") as file:
                start = file.read(200)
        except FileNotFoundError:
            continue
        except OSError as error:
            raise OffhookError(f"cannot read {path}: {error.strerror}") from None
        if start and not start.partition(b"\n")[2].lstrip().startswith(_MARKS):
            raise OffhookError(f"{path} is not from offhook eval; move it, or give another --out")
