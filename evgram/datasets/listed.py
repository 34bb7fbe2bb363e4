"""The frames behind our tables. The official downloads hold more."""

import csv
from dataclasses import replace
from pathlib import Path

from evgram.datasets.dataset import Dataset, Entry

LIST = Path(__file__).with_name("frames.csv")


def listed(dataset: Dataset) -> Dataset:
    """Only the listed frames, in their listed folds, and with stereo only where we had it."""
    rows = csv.DictReader(LIST.read_text("utf-8").splitlines())
    wanted = {row["frame"]: row for row in rows if row["dataset"] == dataset.name}
    entries = {entry.name: entry for entry in dataset.entries}
    if not wanted:
        raise ValueError(f"{dataset.name} has no list of frames.")
    lacking = [
        name
        for name, row in wanted.items()
        if name not in entries or (row["stereo"] == "yes" and not entries[name].stereo)
    ]
    if lacking:
        raise FileNotFoundError(
            f"{dataset.name} lacks {len(lacking)} of the listed frames or their right images, "
            f"such as {lacking[0]}."
        )

    def as_listed(entry: Entry) -> Entry:
        row = wanted[entry.name]
        stereo = row["stereo"] == "yes"
        read = entry.read if stereo else lambda: replace(entry.read(), right=None)
        return replace(entry, read=read, group=row["group"], stereo=stereo)

    return replace(dataset, entries=tuple(as_listed(entries[name]) for name in wanted))
