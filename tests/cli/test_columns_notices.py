"""What the commands say and do about a table's columns."""

import numpy as np
import pandas as pd

import nystrom
from tests.samples import quickly


def test_choices_wild_cells_and_far_rows(cli, capsys):
    table = pd.DataFrame({"a": np.linspace(-1, 1, 80), "zip": np.arange(80) % 3, "leak": np.arange(80) // 40})
    table["label"] = np.where(table.a > 0, "high", "low")
    table.assign(a=table.a.mask(table.index == 3, 999999)).to_csv("train.csv", index=False)
    table.assign(a=table.a.mask(table.index < 2, -4)).drop(columns="leak").to_csv("new.csv", index=False)

    flags = "--data.kinds", "{zip: category}", "--data.drop", "leak", *quickly("head/table")
    fitted = cli("fit", "--data.path", "train.csv", *flags)
    said = "".join(capsys.readouterr())
    assert all(line in said for line in ("Categories (1): 'zip'", "on request (1): 'leak'", "1 outlier in 'a'"))
    assert nystrom.load(fitted["checkpoint"]).preprocess(table[-1:]).tolist() == [[1, 1]]

    for command in (["test"], ["predict", "--output", "p.csv"]):
        cli(*command, "--ckpt_path", fitted["checkpoint"], "--data.path", "new.csv")
        assert "Far outside the training range: 2 of 80 rows, in 'a'" in "".join(capsys.readouterr())
