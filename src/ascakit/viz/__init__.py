"""Figures of results.

Each function draws on ``ax``, or on a new figure sized to its content, and returns the Axes. Those
with several panels return the Figure. None shows a figure or changes matplotlib's settings.
"""

from ascakit.viz.anova_plot import anova, variance_shares, volcano
from ascakit.viz.biplot_plot import biplot
from ascakit.viz.bootstrap_plot import bootstrap
from ascakit.viz.contribution_plot import contributions
from ascakit.viz.count_plot import cell_counts
from ascakit.viz.curve_plots import response_curves
from ascakit.viz.dispersion_plot import dispersion
from ascakit.viz.hasse_plot import hasse
from ascakit.viz.heatmap_plot import heatmap
from ascakit.viz.interaction_plot import interaction
from ascakit.viz.loading_plot import loadings
from ascakit.viz.mode_plot import modes
from ascakit.viz.mspc_plot import mspc
from ascakit.viz.multilevel_plots import anova_display, shrinkage
from ascakit.viz.null_plot import null_distribution
from ascakit.viz.overview_plot import overview
from ascakit.viz.pairwise_plot import pairwise
from ascakit.viz.pls_plots import confusion, validation, vip
from ascakit.viz.power_plot import power_curve
from ascakit.viz.profile_plots import score_profile, trajectories
from ascakit.viz.raw_profiles import profiles
from ascakit.viz.reduction_plot import reduction
from ascakit.viz.region_plot import regions
from ascakit.viz.residual_plots import drift, qq, spread
from ascakit.viz.score_matrix_plot import score_matrix
from ascakit.viz.score_plot import scores
from ascakit.viz.variance_plots import percent, scree
from ascakit.viz.vasca_plot import vasca

__all__ = [
    "anova",
    "anova_display",
    "biplot",
    "bootstrap",
    "cell_counts",
    "confusion",
    "contributions",
    "dispersion",
    "drift",
    "hasse",
    "heatmap",
    "interaction",
    "loadings",
    "modes",
    "mspc",
    "null_distribution",
    "overview",
    "pairwise",
    "percent",
    "power_curve",
    "profiles",
    "qq",
    "reduction",
    "regions",
    "response_curves",
    "score_matrix",
    "score_profile",
    "scores",
    "scree",
    "shrinkage",
    "spread",
    "trajectories",
    "validation",
    "variance_shares",
    "vasca",
    "vip",
    "volcano",
]
