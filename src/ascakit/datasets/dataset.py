"""The container that every data set comes in."""

from collections.abc import Iterator
from dataclasses import dataclass, field

import pandas as pd

from ascakit._checks import InputError, counted
from ascakit._result import Displayed, Section


@dataclass(frozen=True, eq=False, repr=False)
class Dataset(Displayed):
    """Responses with the design that produced them.

    Parameters
    ----------
    responses : pandas.DataFrame
        Samples x variables.
    design : pandas.DataFrame
        Samples x factors, with the same index as `responses`.
    description : str
        What was measured, and by whom. The first line serves as a title.
    blocks : dict of str to list of str, optional
        The names of the variables in each block, where the responses come from several
        instruments. Empty by default.

    Raises
    ------
    ValueError
        If the two tables do not share their index.

    Examples
    --------
    >>> from ascakit.datasets import load_nutrimouse
    >>> data = load_nutrimouse()
    >>> data.responses[data.blocks["lipids"]].shape
    (40, 21)
    """

    responses: pd.DataFrame
    design: pd.DataFrame
    description: str
    blocks: dict[str, list[str]] = field(default_factory=dict)

    def __post_init__(self) -> None:
        if not self.responses.index.equals(self.design.index):
            raise InputError(
                "responses and design must list the same samples in the same order, but their "
                f"indexes differ ({len(self.responses)} and {len(self.design)} rows). "
                "Align them with design.loc[responses.index]."
            )

    def _sections(self) -> Iterator[Section]:
        n_samples, n_variables = self.responses.shape
        yield "Dataset: " + self.description.partition("\n")[0]
        yield f"  responses: {counted(n_samples, 'sample')} x {counted(n_variables, 'variable')}"
        yield "  design: " + ", ".join(
            f"{name} ({counted(column.nunique(), 'value')})" for name, column in self.design.items()
        )
        if self.blocks:
            sizes = (f"{name} ({len(variables)})" for name, variables in self.blocks.items())
            yield "  blocks: " + ", ".join(sizes)
