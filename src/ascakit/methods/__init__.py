"""Relatives of ASCA, and its scikit-learn transformer, built from the layers below."""

from ascakit.methods.anova_pca import APCA, apca
from ascakit.methods.component_anova import PCAnova, pc_anova
from ascakit.methods.distance_anova import permanova
from ascakit.methods.groupwise import GASCA, gasca
from ascakit.methods.mixed_pca import LiMMPCA, limm_pca
from ascakit.methods.multilevel import multilevel_anova
from ascakit.methods.multilevel_result import MultilevelAnova
from ascakit.methods.multilevel_sca import MSCA, msca
from ascakit.methods.multivariate_anova import Manova, manova
from ascakit.methods.ordination import PrincipalCoordinates, pcoa
from ascakit.methods.pls import AnovaPLS, anova_pls
from ascakit.methods.pls_validation import CrossValidation, cross_validate
from ascakit.methods.rank_similarity import Anosim, anosim
from ascakit.methods.redundancy import PartialRDA, partial_rda
from ascakit.methods.repeatability import RepASCA, rep_asca
from ascakit.methods.repeated_measures import RMASCA, rm_asca
from ascakit.methods.response_curves import PRC, prc
from ascakit.methods.scaled_trajectories import SMART, smart
from ascakit.methods.spread_test import Dispersion, dispersion
from ascakit.methods.trilinear import Parafasca, parafasca

__all__ = [
    "APCA",
    "GASCA",
    "MSCA",
    "PRC",
    "RMASCA",
    "SMART",
    "Anosim",
    "AnovaPLS",
    "CrossValidation",
    "Dispersion",
    "LiMMPCA",
    "Manova",
    "MultilevelAnova",
    "PCAnova",
    "Parafasca",
    "PartialRDA",
    "PrincipalCoordinates",
    "RepASCA",
    "anosim",
    "anova_pls",
    "apca",
    "cross_validate",
    "dispersion",
    "gasca",
    "limm_pca",
    "manova",
    "msca",
    "multilevel_anova",
    "parafasca",
    "partial_rda",
    "pc_anova",
    "pcoa",
    "permanova",
    "prc",
    "rep_asca",
    "rm_asca",
    "smart",
]
