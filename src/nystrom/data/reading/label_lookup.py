"""Finding a raw split's labels: in a table's target column, or beside its inputs."""

from nystrom.core.errors import InputError
from nystrom.core.messages import listed, notice, quoted
from nystrom.data.formats.raw import RawArray, RawImages, RawSplit
from nystrom.data.schema import Schema
from nystrom.data.tables.choices import named_columns
from nystrom.data.tables.table import TARGET_NAMES, Table
from nystrom.data.targets.labels import Labels

Target = str | list[str] | None


def target_names(target: Target) -> list[str]:
    return [] if target is None else [target] if isinstance(target, str) else target


def choose_target(raw: RawSplit, target: Target, *, labels_optional: bool) -> Target:
    """Return the training table's target column, or columns, as the table spells them; None if there is none."""
    if not isinstance(raw, Table):
        if target is not None:
            notice(f"--data.target is ignored, since {raw.source} has no named columns.")
        return None
    if isinstance(target, list) or (target and "," in target and raw.find(target) is None):
        several = [raw.names[place] for place in dict.fromkeys(named_columns(raw, target, "--data.target"))]
        return several if len(several) > 1 else several[0]
    places = [place for name in ([target] if target else TARGET_NAMES) if (place := raw.find(name)) is not None]
    if not places and (target or not labels_optional):
        raise no_labels_error(raw, target)
    names = [raw.names[place] for place in places]
    if len(names) > 1:
        notice(f"The target is {quoted(names[0])}, with {listed(names[1:])} as input. --data.target chooses another.")
    return names[0] if names else None


def find_labels(raw: RawSplit, target: Target, schema: Schema | None) -> Labels | None:
    """Return a split's labels, or None if it has none at all."""
    if isinstance(raw, Table):
        choices = [target_names(target)]
        if schema and (not target or isinstance(schema.target, list)):
            inputs = {raw.find(column.name) for column in schema.columns}
            choices = [target_names(schema.target), *([name] for name in TARGET_NAMES if raw.find(name) not in inputs)]
        found = ([place for name in names if (place := raw.find(name)) is not None] for names in choices)
        places = next(
            (each for each, names in zip(found, choices, strict=True) if each and len(each) == len(names)), None
        )
        labels = Labels.of_columns(raw, places) if places else None
    elif isinstance(raw, RawArray):
        labels = raw.read_labels() if raw.read_labels else None
    else:
        labels = raw.labels
    if labels is not None and len(labels) != len(raw):
        raise InputError(f"{raw.source} has {len(raw):,} rows, but {len(labels):,} labels. Give one label a row.")
    return None if labels is None or labels.is_empty else labels


def no_labels_error(raw: RawSplit, targets: Target) -> InputError:
    """Return the error for a split without labels, with the fix for its format."""
    names = target_names(targets)
    target = next(
        (name for name in names if isinstance(raw, Table) and raw.find(name) is None), names[0] if names else None
    )
    if isinstance(raw, Table) and (target is None or raw.find(target) is None):
        wanted = quoted(target) if target else "called label, target, class or y"
        return InputError(
            f"{raw.source} has no column {wanted}; its header reads {listed(raw.names)}. "
            "Name the target column with --data.target, or label some rows with `nystrom suggest`."
        )
    fixes = {RawImages: "Put the images in one folder a class.", RawArray: "Add them, as y_train beside x_train."}
    return InputError(f"{raw.source} has no labels. {fixes.get(type(raw), 'Label some of the rows.')}")
