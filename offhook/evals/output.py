"""The folder that a run's results go into."""

import json
import tempfile
from pathlib import Path

from offhook.core.errors import OffhookError
from offhook.core.validation import read_json
from offhook.evals import junit, report
from offhook.evals.results import Run

REPORT, JUNIT, RESULTS = "report.html", "junit.xml", "results.json"


def prepare(folder: Path) -> None:
    """Fail before the calls are made, and not after."""
    try:
        if not folder.is_dir():
            folder.mkdir(parents=True)
            (folder / ".gitignore").write_text("*\n")  # a replay's report holds a caller's words
        tempfile.TemporaryFile(dir=folder).close()
    except OSError as error:
        raise OffhookError(f"cannot write to {folder}: {error.strerror}") from None


def last_scores(folder: Path) -> dict[str, tuple[int, int]]:
    """There are none if there was no last run, or if its file is damaged."""
    try:
        return Run.model_validate(read_json((folder / RESULTS).read_bytes(), lenient=True)).scores
    except (OSError, ValueError):
        return {}


def write(folder: Path, run: Run) -> None:
    results = json.dumps(run.model_dump(), default=str, indent=1)
    for name, text in (REPORT, report.render(run)), (JUNIT, junit.render(run)), (RESULTS, results):
        try:
            (folder / name).write_text(text, "utf-8", errors="replace")
        except OSError as error:
            raise OffhookError(f"cannot write {folder / name}: {error.strerror}") from None
