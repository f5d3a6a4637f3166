"""Analysis of designed experiments with many responses: ASCA and its relatives."""

from importlib import import_module
from typing import TYPE_CHECKING

from ascakit import datasets, design, factorize, inference, preprocess
from ascakit.design import Design
from ascakit.factorize import asca, rebalanced_asca
from ascakit.inference import (
    anova,
    bootstrap,
    contrast_test,
    contributions,
    cross_validated_scores,
    diagnose,
    effect_sizes,
    gllr_test,
    jackknife,
    mean_intervals,
    pairwise,
    permutation_test,
    power_curve,
    regions,
    set_test,
    vasca,
)
from ascakit.methods import (
    anosim,
    anova_pls,
    apca,
    cross_validate,
    dispersion,
    gasca,
    glm_asca,
    limm_pca,
    manova,
    msca,
    multilevel_anova,
    parafasca,
    partial_rda,
    pc_anova,
    pca,
    pcoa,
    permanova,
    prc,
    rep_asca,
    rm_asca,
    smart,
)
from ascakit.reporting import report, tables
from ascakit.storage import load, save

__all__ = [
    "Design",
    "anosim",
    "anova",
    "anova_pls",
    "apca",
    "asca",
    "bootstrap",
    "contrast_test",
    "contributions",
    "cross_validate",
    "cross_validated_scores",
    "datasets",
    "design",
    "diagnose",
    "dispersion",
    "effect_sizes",
    "factorize",
    "gasca",
    "gllr_test",
    "glm_asca",
    "inference",
    "jackknife",
    "limm_pca",
    "load",
    "manova",
    "mean_intervals",
    "msca",
    "multilevel_anova",
    "pairwise",
    "parafasca",
    "partial_rda",
    "pc_anova",
    "pca",
    "pcoa",
    "permanova",
    "permutation_test",
    "power_curve",
    "prc",
    "preprocess",
    "rebalanced_asca",
    "regions",
    "rep_asca",
    "report",
    "rm_asca",
    "save",
    "set_test",
    "smart",
    "tables",
    "vasca",
    "viz",
]

if TYPE_CHECKING:
    from ascakit import viz

    __version__: str
else:

    def __getattr__(name: str) -> object:
        # matplotlib is slow to import, and batch jobs often draw nothing.
        if name == "viz":
            return import_module("ascakit.viz")
        if name == "__version__":
            return import_module("importlib.metadata").version("ascakit")
        raise AttributeError(f"module 'ascakit' has no attribute {name!r}")
