"""The result of PERMANOVA, which pairwise comparisons take in place of a model."""

from collections.abc import Iterator
from dataclasses import dataclass

from ascakit._checks import listing
from ascakit._result import Section
from ascakit.factorize.decomposition import Decomposition
from ascakit.inference.permutation import PermutationTest
from ascakit.inference.resampling.hypothesis import Strata


@dataclass(frozen=True, eq=False, repr=False)
class Permanova(PermutationTest):
    """Permutation tests of terms on distances. :func:`ascakit.permanova` makes one.

    It has the attributes of :class:`PermutationTest`, and these.

    Attributes
    ----------
    decomposition : Decomposition
        The samples, in the form that tests work on.
    blocks : Strata
        What no unit was moved out of.
    """

    decomposition: Decomposition
    blocks: Strata

    @property
    def distances(self) -> str:
        """Which distances were analysed."""
        return self._data

    def _sections(self) -> Iterator[Section]:
        _, *sections = super()._sections()
        yield f"PERMANOVA: {self.design.formula}"
        yield from sections
        if negative := [name for name, ss in self._squares.ss.items() if ss < 0]:
            yield (
                f"The sum of squares of {listing(negative)} is negative, as distances that are not "
                "Euclidean allow. Their square roots are often Euclidean."
            )
