"""Run the commands and snippets of the README and the manual, each page in a fresh folder of made-up data.

A block is left out if the line above it is ``<!-- not run: REASON -->``. One that starts with ``# NAME.yaml`` or
``# NAME.py`` is saved under that name. The tests run the tutorials, and the benchmarks need their own data.

Usage: python .ci/snippets.py [PAGE ...]
"""

import os
import re
import shlex
import subprocess
import sys
import tempfile
import traceback
from pathlib import Path

import numpy as np
import pandas as pd
from PIL import Image

import nystrom.workflows.fit
from nystrom.cli import main as command

ROOT = Path(__file__).parents[1]
BLOCK = re.compile(r"^(?P<skip><!-- not run: .*? -->\n+)?```(?P<language>\w+)\n(?P<code>.*?)^```", re.M | re.S)
FILE_NAME = re.compile(r"# (\S+\.(yaml|py))\n")
REQUESTS = {
    "billing": ["my invoice is wrong", "I was charged twice", "the bill went up"],
    "delivery": ["my parcel is late", "the courier never came", "tracking shows nothing"],
    "refund": ["I want my money back", "please repay me", "when is the refund due"],
}
TOWNS = ["Lyon", "Bern", "Oslo"]


def write_tables(random: np.random.Generator, rows: int = 400) -> None:
    days = pd.Timestamp("2022-01-01") + pd.to_timedelta(random.integers(1000, size=rows), "D")
    customers = pd.DataFrame({"customer": [f"C{row}" for row in range(rows)], "town": random.choice(TOWNS, rows)})
    customers = customers.assign(plan=random.choice(["Basic", "Gold"], rows), age=random.integers(18, 80, rows))
    customers = customers.assign(calls=random.poisson(3, rows), signed_up=days)
    customers["churned"] = np.where(customers.calls + random.normal(size=rows) > 4.5, "yes", "no")
    customers[:280].to_csv("customers.csv", index=False)
    customers[280:].to_csv("later.csv", index=False)
    customers[380:].drop(columns="churned").to_csv("new.csv", index=False)

    houses = pd.DataFrame(
        {"parcel": [f"P{row}" for row in range(rows)], "area": random.uniform(40, 200, rows).round(1)}
    )
    houses = houses.assign(rooms=random.integers(1, 7, rows), town=random.choice(TOWNS, rows), sold_on=days)
    houses["price"] = (3000 * houses.area * random.lognormal(0, 0.1, rows)).round(-2)
    houses[:380].to_csv("houses.csv", index=False)
    houses[380:].drop(columns="price").to_csv("listings.csv", index=False)

    policies = pd.DataFrame({"age": customers.age, "region": customers.town, "years": random.uniform(0.2, 3, rows)})
    policies.assign(claims=random.poisson(40 * policies.years / policies.age)).to_csv("policies.csv", index=False)


def write_texts_and_photos(random: np.random.Generator) -> None:
    pairs = [
        (f"{text}, since day {day}", name) for day in range(5) for name, texts in REQUESTS.items() for text in texts
    ]
    tickets = pd.DataFrame(pairs, columns=["text", "label"])
    tickets.to_csv("tickets.csv", index=False)
    tickets[["text"]].to_csv("unlabelled.csv", index=False)
    tickets[:9].label.to_csv("labels.csv", index_label="id")
    for name, colour in {"red": (200, 40, 40), "blue": (40, 40, 200)}.items():
        Path("photos", name).mkdir(parents=True)
        for number in range(6):
            pixels = (np.array(colour) + random.integers(-30, 30, (32, 32, 3))).astype(np.uint8)
            Image.fromarray(pixels).save(f"photos/{name}/{number}.jpg")
    Image.fromarray(pixels).save("photo.jpg")
    x = random.normal(size=(300, 16)).astype(np.float32)
    np.savez("features.npz", x=x, y=(x[:, 0] > 0).astype(int))


def run_shell(code: str) -> None:
    """Run our own command in this process, which saves its imports. DDP starts its ranks from a real command line."""
    for line in filter(None, code.replace("\\\n", " ").splitlines()):
        words = shlex.split(line, comments=True)
        if words[:1] != ["nystrom"] or {">", "|", "&", "ddp"} & set(words):
            subprocess.run(line, shell=True, check=True)
            continue
        try:
            command(words[1:])
        except SystemExit as stop:
            if stop.code:
                raise RuntimeError(f"This command has failed: {line}") from None


def run_page(page: Path) -> None:
    random, names = np.random.default_rng(0), {"__name__": "__main__"}
    write_tables(random)
    write_texts_and_photos(random)
    for block in BLOCK.finditer(page.read_text("utf-8")):
        if block["skip"]:
            continue
        if named := FILE_NAME.match(block["code"]):
            Path(named[1]).write_text(block["code"], "utf-8")
        elif block["language"] == "python":
            exec(block["code"], names)
        elif block["language"] == "sh":
            run_shell(block["code"])


def passes(page: Path) -> bool:
    """Run a page in a process of its own, so that no page leans on what another has left."""
    with tempfile.TemporaryDirectory() as folder:
        if child := os.fork():
            return os.waitpid(child, 0)[1] == 0
        status = 0
        try:
            os.chdir(folder)
            run_page(page)
        except BaseException:
            traceback.print_exc()
            status = 1
        sys.stdout.flush()
        os._exit(status)


def main() -> None:
    manual = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md")), *sorted(ROOT.glob("docs/reference/*.md"))]
    failed = []
    for page in [Path(name).absolute() for name in sys.argv[1:]] or manual:
        print(f"=== {page.relative_to(ROOT)} with nystrom {nystrom.__version__}", flush=True)
        if not passes(page):
            failed.append(str(page.relative_to(ROOT)))
    sys.exit(f"These pages have failed: {', '.join(failed)}" if failed else 0)


if __name__ == "__main__":
    main()
