"""Label Studio's full JSON export, in which each task holds its inputs and a list of annotations."""

from typing import Any


def flatten_tasks(records: list[dict[str, Any]]) -> list[dict[str, Any]]:
    """Return a row for each annotation: the task's inputs, and a column for each control.

    A task that nobody has annotated is one unlabelled row. Records that are no tasks stay as they are.
    """
    if not all(isinstance(each.get("data"), dict) and isinstance(each.get("annotations"), list) for each in records):
        return records
    rows = []
    for task in records:
        finished = [each for each in task["annotations"] if isinstance(each, dict) and not each.get("was_cancelled")]
        rows += [task["data"] | _by_control(annotation) for annotation in finished] or [task["data"]]
    return rows


def _by_control(annotation: dict[str, Any]) -> dict[str, list[Any]]:
    answers: dict[str, list[Any]] = {}
    for result in annotation.get("result") or ():
        # A relation between two regions belongs to no control.
        if isinstance(result, dict) and "from_name" in result:
            answers.setdefault(str(result["from_name"]), []).append(result.get("value"))
    return answers
