"""Fit ASCA to the nutrimouse study, test each term, and save the figures in ./figures."""

from pathlib import Path

import matplotlib.pyplot as plt
from matplotlib.axes import Axes

import ascakit as ak

FIGURES = Path("figures")


def save(ax: Axes, name: str, dpi: int = 200) -> None:
    """Write the figure that holds `ax` to a PNG file."""
    path = FIGURES / f"{name}.png"
    ax.figure.savefig(path, dpi=dpi, bbox_inches="tight")
    plt.close(ax.figure)
    print(f"Saved {path}")


data = ak.datasets.load_nutrimouse()
print(data, end="\n\n")

# Genes and lipids are in different units, so give every variable the same variance.
model = ak.asca(data.responses, "genotype * diet", data.design, scale="auto")
test = ak.permutation_test(model, rng=0)
print(test, end="\n\n")

FIGURES.mkdir(exist_ok=True)
for term in ["genotype", "diet", "genotype:diet"]:
    sca = model.sca(term)
    name = term.replace(":", "_x_")
    save(ak.viz.scores(sca), f"{name}_scores")
    save(ak.viz.loadings(sca, top=15), f"{name}_loadings")

# Plots also draw on your own axes. This is the README's figure, docs/images/diet.png.
figure, (left, right) = plt.subplots(1, 2, figsize=(10, 3.6), layout="constrained")
ak.viz.scores(ak.cross_validated_scores(model, "diet"), ellipses="confidence", test=test, ax=left)
save(ak.viz.loadings(model.sca("diet"), components=2, top=10, ax=right), "diet", dpi=110)

# Mice that the model fits badly stand out in the D and Q statistics of the residuals.
save(ak.viz.mspc(model.sca("Residuals")), "residuals_mspc")
