"""Finding a raw split's labels: in a table's target column, or beside its inputs."""

from nystrom.core.errors import InputError
from nystrom.core.messages import listed, quoted, warn
from nystrom.data.formats.raw import RawArray, RawImages, RawSplit
from nystrom.data.schema import Schema
from nystrom.data.tables.choices import named_columns
from nystrom.data.tables.table import TARGET_NAMES, Table
from nystrom.data.targets.labels import Labels

Target = str | list[str] | None


def target_names(target: Target) -> list[str]:
    """Return the names as a list of texts. YAML reads a name such as 2024 as a number."""
    if target in (None, ""):
        return []
    return list(map(str, target if isinstance(target, list) else [target]))


def choose_target(raw: RawSplit, target: Target, *, labels_optional: bool) -> Target:
    """Return the training table's target column, or columns, as the table spells them; None if there is none."""
    given = target_names(target)
    if not isinstance(raw, Table):
        if given:
            warn(f"--data.target is ignored, since {raw.source} has no named columns.")
        return None
    if given := given or list(raw.target_names):
        if len(given) == 1 and "," not in given[0] and raw.find(given[0]) is None:
            raise no_labels_error(raw, given)
        names = [raw.names[index] for index in dict.fromkeys(named_columns(raw, given, "--data.target"))]
        return names if len(names) > 1 else names[0]
    names = [raw.names[index] for name in TARGET_NAMES if (index := raw.find(name)) is not None]
    if not names and not labels_optional:
        raise no_labels_error(raw, None)
    if len(names) > 1:
        warn(f"The target is {quoted(names[0])}, with {listed(names[1:])} as input. --data.target chooses another.")
    return names[0] if names else None


def find_labels(raw: RawSplit, target: Target, schema: Schema | None) -> Labels | None:
    """Return a split's labels, or None if it has none at all."""
    if isinstance(raw, Table):
        labels = _table_labels(raw, target, schema)
    elif isinstance(raw, RawArray):
        labels = raw.read_labels() if raw.read_labels else None
    else:
        labels = raw.labels
    if labels is not None and len(labels) != len(raw):
        raise InputError(f"{raw.source} has {len(raw):,} rows, but {len(labels):,} labels. Give one label per row.")
    return None if labels is None or labels.is_empty else labels


def _table_labels(table: Table, target: Target, schema: Schema | None) -> Labels | None:
    candidates = [target_names(target)]
    if schema and (not target or isinstance(schema.target, list)):
        inputs = {table.find(column.name) for column in schema.columns}
        usual = [[name] for name in TARGET_NAMES if table.find(name) not in inputs]
        candidates = [target_names(schema.target), *usual]
    for names in candidates:
        indices = [index for name in names if (index := table.find(name)) is not None]
        if names and len(indices) == len(names):
            return Labels.of_columns(table, indices)
    return None


def no_labels_error(raw: RawSplit, target: Target) -> InputError:
    """Return the error for a split without labels, with the fix for its format."""
    names = target_names(target)
    absent = [name for name in names if isinstance(raw, Table) and raw.find(name) is None]
    if isinstance(raw, Table) and (absent or not names):
        wanted = quoted(absent[0]) if absent else "called label, target, class or y"
        return InputError(
            f"{raw.source} has no column {wanted}; its header reads {listed(raw.names)}. "
            "Name the target column with --data.target, label some rows with `nystrom suggest`, "
            "or for texts give --data.class_names."
        )
    fixes = {
        RawImages: "Use one folder per class, give --data.class_names, or in Python give (images, labels).",
        RawArray: "Add them, as y_train beside x_train, or in Python give (X, y).",
    }
    return InputError(f"{raw.source} has no labels. {fixes.get(type(raw), 'Label some of the rows.')}")
