"""Loaders for the real data sets that ship with the package."""

from importlib.resources import files
from typing import Literal

import pandas as pd

from ascakit._checks import InputError
from ascakit.datasets.dataset import Dataset

_NUTRIMOUSE_BLOCKS = ("genes", "lipids")

_NUTRIMOUSE_DESCRIPTION = """\
Nutrimouse, liver genes and fatty acids by genotype and diet

Forty mice: 2 genotypes x 5 diets x 4 replicates. The genotypes are wild type (wt) and
PPAR-alpha deficient (ppar). The diets differ in their oil: corn and colza (ref),
hydrogenated coconut (coc), sunflower (sun), linseed (lin), and corn, colza and enriched
fish oil (fish). The block "genes" holds the expression of 120 genes in the liver, and the
block "lipids" the percentages of 21 hepatic fatty acids.

Martin, Guillou, Lasserre, Déjean, Lan, Pascussi, San Cristobal, Legrand, Besse and Pineau
(2007). Novel aspects of PPARalpha-mediated regulation of lipid and xenobiotic metabolism
revealed through a nutrigenomic study. Hepatology 45, 767-777. The numbers are those of
mvlearn 0.5.0, which has them from the R package CCA."""

_OATS_DESCRIPTION = """\
Oats, a split-plot field trial of varieties and nitrogen

Six blocks of three whole plots, each sown with one variety and split into four subplots
that received 0, 0.2, 0.4 or 0.6 hundredweight of manure per acre. The response is the
yield of a subplot of 1/80 acre, in quarter pounds.

Yates (1935). Complex experiments. Supplement to the Journal of the Royal Statistical
Society 2, 181-247. The numbers are those of the R package MASS (Venables and Ripley)."""


def load_nutrimouse(block: Literal["genes", "lipids"] | None = None) -> Dataset:
    """Load the nutrimouse study: genes and lipids of 40 mice by genotype and diet.

    The design is a balanced factorial of 2 genotypes and 5 diets, with 4 mice in each cell.
    Genes and lipids are in different units, so fit both together with ``scale="auto"``.

    Parameters
    ----------
    block : {"genes", "lipids"}, optional
        Load only the expression of the 120 genes, or only the percentages of the 21 hepatic
        fatty acids. By default both, genes first.

    Returns
    -------
    Dataset
        ``responses`` is 40 x 141, or 40 x the size of `block`. ``design`` has the columns
        ``genotype`` and ``diet``. ``blocks`` names the variables of each block loaded.

    See Also
    --------
    load_oats, simulate

    Notes
    -----
    The numbers are those of mvlearn 0.5.0, which has them from the R package CCA.

    References
    ----------
    Martin, P. G. P., Guillou, H., Lasserre, F., Déjean, S., Lan, A., Pascussi, J.-M.,
    San Cristobal, M., Legrand, P., Besse, P. and Pineau, T. (2007). Novel aspects of
    PPARalpha-mediated regulation of lipid and xenobiotic metabolism revealed through a
    nutrigenomic study. *Hepatology* 45, 767-777.

    Examples
    --------
    >>> from ascakit.datasets import load_nutrimouse
    >>> load_nutrimouse()
    Dataset: Nutrimouse, liver genes and fatty acids by genotype and diet
      responses: 40 samples x 141 variables
      design: genotype (2 values), diet (5 values)
      blocks: genes (120), lipids (21)
    >>> load_nutrimouse(block="lipids").responses.shape
    (40, 21)
    """
    if block is not None and block not in _NUTRIMOUSE_BLOCKS:
        raise InputError(f"block must be 'genes', 'lipids' or None (for both), not {block!r}.")
    names = _NUTRIMOUSE_BLOCKS if block is None else (block,)
    tables = {name: _read_table(f"nutrimouse_{name}.csv") for name in names}
    return Dataset(
        # The copy merges the per-column arrays that read_csv leaves, which pandas warns about.
        responses=pd.concat(tables.values(), axis="columns").copy(),
        design=_read_table("nutrimouse_design.csv"),
        description=_NUTRIMOUSE_DESCRIPTION,
        blocks={name: list(table.columns) for name, table in tables.items()},
    )


def load_oats() -> Dataset:
    """Load Yates's split-plot trial of oat varieties and nitrogen.

    Each of 6 blocks has one whole plot for each of 3 varieties, and each whole plot has one
    subplot for each of 4 levels of nitrogen. The formula that respects this is
    ``"variety * nitrogen + (1|block) + (1|block:variety)"``.

    Returns
    -------
    Dataset
        ``responses`` is 72 x 1: ``yield``, in quarter pounds per subplot of 1/80 acre.
        ``design`` has the columns ``block``, ``variety`` and ``nitrogen``.

    See Also
    --------
    load_nutrimouse, simulate

    Notes
    -----
    The numbers are those of ``oats`` in the R package MASS (Venables and Ripley).

    References
    ----------
    Yates, F. (1935). Complex experiments. *Supplement to the Journal of the Royal
    Statistical Society* 2, 181-247.

    Examples
    --------
    >>> from ascakit.datasets import load_oats
    >>> load_oats()
    Dataset: Oats, a split-plot field trial of varieties and nitrogen
      responses: 72 samples x 1 variable
      design: block (6 values), variety (3 values), nitrogen (4 values)
    """
    table = _read_table("oats.csv")
    return Dataset(
        responses=table[["yield"]].astype(float),
        design=table.drop(columns="yield"),
        description=_OATS_DESCRIPTION,
    )


def _read_table(name: str) -> pd.DataFrame:
    with (files("ascakit.datasets") / "data" / name).open("rb") as file:
        return pd.read_csv(file, index_col="sample")
