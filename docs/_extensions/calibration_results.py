"""The figure and the tables that summarise ``benchmarks/calibration.py``."""

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
from page_figures import current_figure

METHODS = ["auto", "robust", "unconstrained", "constrained", "residual", "marginalized", "rotation"]
HIGHEST_LEVEL = 0.07
LEAST_POWER_SHARE = 0.9
MET, MISSED = "#0072B2", "#D55E00"


def figure(results: pd.DataFrame) -> str:
    """Plot each method's level, and its share of the best power where it holds its level."""
    level = results[[f"level_{name}" for name in METHODS]].to_numpy()
    power = results[[f"power_{name}" for name in METHODS]].to_numpy()
    held = level <= HIGHEST_LEVEL
    share = power / np.where(held, power, 1e-9).max(axis=1, keepdims=True)
    height = np.arange(len(METHODS)) + np.random.default_rng(0).uniform(-0.28, 0.28, level.shape)
    plt.switch_backend("agg")
    _, (left, right) = plt.subplots(1, 2, figsize=(9, 3.8), sharey=True, layout="constrained")
    panels = [
        (left, level, np.ones_like(held), held, HIGHEST_LEVEL),
        (right, share, held, share >= LEAST_POWER_SHARE, LEAST_POWER_SHARE),
    ]
    for ax, values, shown, met, target in panels:
        ax.scatter(100 * values[shown & met], height[shown & met], s=12, c=MET, label="Target met")
        missed = shown & ~met
        ax.scatter(100 * values[missed], height[missed], s=18, c=MISSED, marker="x", label="Missed")
        ax.axvline(100 * target, color="0.4", linestyle="--", linewidth=0.8)
        ax.spines[["top", "right"]].set_visible(False)
    left.set_xscale("symlog", linthresh=10, linscale=1.5)
    left.set_xticks(ticks := [0, 5, 7, 10, 20, 50, 100], map(str, ticks))
    left.set(xlim=(-0.5, 115), xlabel="False positives at a nominal 5% (%)")
    left.set_yticks(range(len(METHODS)), METHODS)
    left.invert_yaxis()
    left.legend(loc="lower left", bbox_to_anchor=(0, 1), ncols=2, frameon=False)
    right.set_xlabel("Power where the level is held (% of the best)")
    image = current_figure("The level and the power of each method in each scenario.")
    plt.close("all")
    return image


def methods(results: pd.DataFrame) -> pd.DataFrame:
    """Write a row for each method."""
    levels = {f"`{name}`": results[f"level_{name}"] for name in METHODS}
    rows = [
        [name, (level > HIGHEST_LEVEL).sum(), f"{level.median():.1%}", f"{level.max():.1%}"]
        for name, level in levels.items()
    ]
    return pd.DataFrame(rows, columns=["Method", "Scenarios above 7%", "Median level", "Highest"])


def scenarios(results: pd.DataFrame) -> pd.DataFrame:
    """Write a row for each scenario, with each method's level and power."""
    head = ["", "Design", "Term", "Type", "Noise", "Variables", "Other terms", *METHODS]
    lines = []
    for row in results.to_dict("records"):
        notes = [", correlated" * row["correlated"], ", scaled" * (row["scale"] == "auto")]
        cells = [row[key] for key in ("scenario", "design", "tested", "ss_type", "noise")]
        cells += [f"{row['variables']:,}{''.join(notes)}", row["others"]]
        for name in METHODS:
            level, power = row[f"level_{name}"], row[f"power_{name}"]
            mark = "**" * (level > HIGHEST_LEVEL)
            cells.append(f"{mark}{100 * level:.1f}{mark}&nbsp;/&nbsp;{100 * power:.0f}")
        lines.append(cells)
    return pd.DataFrame(lines, columns=head)


VIEWS = {"figure": figure, "methods": methods, "scenarios": scenarios}
