"""Relatives of ASCA, and its scikit-learn transformer, built from the layers below."""

from ascakit.inference.permanova import permanova
from ascakit.methods.anosim import Anosim, anosim
from ascakit.methods.anova_pls import AnovaPLS, anova_pls
from ascakit.methods.apca import APCA, apca
from ascakit.methods.cross_validate import CrossValidation, cross_validate
from ascakit.methods.dispersion import Dispersion, dispersion
from ascakit.methods.gasca import GASCA, gasca
from ascakit.methods.glm_asca import glm_asca
from ascakit.methods.limm_pca import LiMMPCA, limm_pca
from ascakit.methods.manova import Manova, manova
from ascakit.methods.msca import MSCA, msca
from ascakit.methods.multilevel_anova import MultilevelAnova, multilevel_anova
from ascakit.methods.parafasca import Parafasca, parafasca
from ascakit.methods.partial_rda import PartialRDA, partial_rda
from ascakit.methods.pc_anova import PCAnova, pc_anova
from ascakit.methods.pca import PCA, pca
from ascakit.methods.pcoa import PrincipalCoordinates, pcoa
from ascakit.methods.prc import PRC, prc
from ascakit.methods.rep_asca import RepASCA, rep_asca
from ascakit.methods.rm_asca import RMASCA, rm_asca
from ascakit.methods.smart import SMART, smart

__all__ = [
    "APCA",
    "GASCA",
    "MSCA",
    "PCA",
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
    "glm_asca",
    "limm_pca",
    "manova",
    "msca",
    "multilevel_anova",
    "parafasca",
    "partial_rda",
    "pc_anova",
    "pca",
    "pcoa",
    "permanova",
    "prc",
    "rep_asca",
    "rm_asca",
    "smart",
]
