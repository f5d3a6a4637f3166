"""Block-diagonal matrices with a block for each sampling unit, such as a covariance."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from ascakit._groups import members_by_size
from ascakit._linalg import transposed
from ascakit._tolerances import RANK_TOLERANCE
from ascakit._types import Floats, Ints


@dataclass(frozen=True, eq=False)
class UnitBlocks:
    """The matrix whose block for a unit is I + F F', or I - F F', for that unit's rows of F.

    `stacks` holds, for the units of each size, their rows and the eigenvectors and eigenvalues
    that differ from the identity's. So a unit of thousands of samples costs no square matrix.
    """

    stacks: list[tuple[Ints, Floats, Floats]]

    @classmethod
    def of(cls, factor: Floats, unit: Ints, sign: int) -> Self:
        """Build it from F, with a row for each sample, and the sign of F F'."""
        stacks = []
        for rows in members_by_size(unit) if factor.size else []:
            vectors, singular, _ = np.linalg.svd(factor[rows], full_matrices=False)
            stacks.append((rows, vectors, 1 + sign * singular**2))
        return cls(stacks)

    def power(self, exponent: float, values: Floats) -> Floats:
        """Multiply columns by a power of the matrix. Its null space is mapped to zero."""
        product = values.copy()
        for rows, vectors, eigenvalues in self.stacks:
            regular = eigenvalues > RANK_TOLERANCE
            change = regular * np.where(regular, eigenvalues, 1) ** exponent - 1
            product[rows] += vectors @ (change[..., None] * (transposed(vectors) @ values[rows]))
        return product
