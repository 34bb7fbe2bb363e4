"""The frames that a run could not do."""

import warnings
from collections.abc import Iterable, Iterator
from typing import TypeVar

from evgram.datasets import Dataset
from evgram.parallel import Failure

T = TypeVar("T")


class Failures:
    def __init__(self, dataset: Dataset) -> None:
        self._names, self.causes = dataset.names, dict[int, str]()

    def sift(self, results: Iterable[tuple[int, T | Failure]]) -> Iterator[tuple[int, T]]:
        """Pass on what `attempts` gives, but for the failures, which are kept."""
        for index, result in results:
            if isinstance(result, Failure):
                self.causes[index] = result.message
            else:
                yield index, result

    def by_frame(self) -> dict[str, str]:
        return {self._names[index]: cause for index, cause in sorted(self.causes.items())}

    def report(self) -> None:
        """Warn of each, with its cause. If every frame failed, that is an error."""
        if self.causes and len(self.causes) == len(self._names):
            raise ValueError(self.causes[0])
        for name, cause in self.by_frame().items():
            warnings.warn(f"Frame {name} is left out: {cause}", stacklevel=3)
