"""What pooled QC samples show: the analytical scatter, and what a drift correction gained."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from ascakit._checks import InputError, counted
from ascakit._types import Floats
from ascakit.factorize import EffectModel
from ascakit.factorize.effect_model import check_model
from ascakit.factorize.svd import leading_axes
from ascakit.preprocess.intake import Responses, read_new_samples
from ascakit.preprocess.quality import FEWEST_FOR_RSD
from ascakit.reporting.figures import picture
from ascakit.reporting.parts import Part
from ascakit.viz import style
from ascakit.viz.panel import Panel

_BEFORE, _AFTER = "Before correction", "After correction"
_MOST_SHOWN = 200  # percent


def _preprocessed(model: EffectModel, responses: Responses) -> pd.DataFrame:
    """Preprocess as the model does, but leave out what it would fill in."""
    missing = np.isnan(model.pipeline.kept(responses).values)
    return pd.DataFrame(model.preprocessing.apply(responses)).mask(missing)


def _sd(values: pd.DataFrame) -> pd.Series:
    return values.std().where(values.count() >= FEWEST_FOR_RSD)


@dataclass(frozen=True, eq=False)
class QualityControls:
    """The QC samples as they were `given`, and preprocessed at each of their `stages`."""

    given: Any
    stages: dict[str, pd.DataFrame]
    sample_sd: pd.Series

    @classmethod
    def read(cls, model: EffectModel, qc: Any, qc_before: Any) -> Self | None:
        """Read the options of ``report``."""
        if qc is None:
            if qc_before is not None:
                raise InputError("qc_before= needs qc=, the same samples after their correction.")
            return None
        check_model("report with qc=", model)
        if qc_before is not None and pd.DataFrame(qc_before).equals(pd.DataFrame(qc)):
            raise InputError("qc_before= equals qc=, so nothing was corrected. Leave it out.")
        if model.pipeline.centrings:
            raise InputError(
                "QC samples have no level to be centred within. Leave out qc=, or fit the model "
                "without WithinLevels."
            )
        if np.ndim(qc) != 2 or np.shape(qc)[0] < FEWEST_FOR_RSD:
            raise InputError(
                f"qc= takes a table of {FEWEST_FOR_RSD} or more QC samples x variables, such as "
                "peaks[is_qc]."
            )
        given = {"QC": qc} if qc_before is None else {_BEFORE: qc_before, _AFTER: qc}
        read = {name: read_new_samples(t, model.responses.variables) for name, t in given.items()}
        if qc_before is not None and not read[_BEFORE].samples.equals(read[_AFTER].samples):
            raise InputError("qc_before= must hold the samples of qc=, in the same order.")
        if not model.responses.incomplete:
            read[[*read][-1]].refuse_missing("QC samples need all values, as the model's had.")
        stages = {name: _preprocessed(model, responses) for name, responses in read.items()}
        return cls(qc, stages, _sd(_preprocessed(model, model.responses)))

    @property
    def corrected(self) -> bool:
        """Whether they were also given before a drift correction."""
        return _BEFORE in self.stages

    def __len__(self) -> int:
        return len(next(iter(self.stages.values())))

    @property
    def ratios(self) -> pd.DataFrame:
        """Variables x stages: ``100 SD(QCs) / SD(samples)``, where all stages have one."""
        sd = pd.DataFrame({name: _sd(values) for name, values in self.stages.items()})
        return (100 * sd.div(self.sample_sd.where(self.sample_sd > 0), axis=0)).dropna()

    @property
    def scores(self) -> pd.DataFrame:
        """QCs x stages: scores on the first principal component of the first stage."""
        centred = {name: (v - v.mean()).fillna(0).to_numpy() for name, v in self.stages.items()}
        first = next(iter(centred.values()))
        axis: Floats = leading_axes(first, 1, "The table of QCs", 0).loadings[:, 0]
        return pd.DataFrame({name: values @ axis for name, values in centred.items()})


def _draw_stages(panel: Panel, curves: dict[str, tuple[Any, Any]], **looks: Any) -> None:
    colors, keys = (style.ALERT, style.MAIN)[-len(curves) :], []
    for (name, (x, y)), color in zip(curves.items(), colors, strict=True):
        dashes = "--" if name == _BEFORE else "-"
        keys.append((panel.ax.plot(x, y, dashes, color=color, **looks)[0], name))
    panel.explain(keys if len(keys) > 1 else [])


def _draw_ratios(ratios: pd.DataFrame, *, ax: Axes) -> Axes:
    panel, shares = Panel(ax), 100 * np.arange(len(ratios) + 1) / len(ratios)
    curves = {name: (np.r_[0, np.sort(ratios[name])], shares) for name in ratios.columns}
    _draw_stages(panel, curves, drawstyle="steps-post")
    ax.set(xlim=(0, min(float(ratios.to_numpy().max()), _MOST_SHOWN)), ylim=(0, 101))
    return panel.finish(
        "Scatter of the QCs", "SD of the QCs, in % of the samples' SD", "% of variables below that"
    )


def _draw_scores(scores: pd.DataFrame, *, ax: Axes) -> Axes:
    panel, places = Panel(ax), np.arange(len(scores)) + 1
    curves = {name: (places, scores[name]) for name in scores.columns}
    _draw_stages(panel, curves, marker="o", markersize=4, linewidth=1)
    style.whole_number_ticks(ax)
    style.zero_lines(ax, y=True)
    return panel.finish("Drift of the QCs", "QC sample, in the order given", "Score on PC1")


def quality_part(controls: QualityControls) -> Part:
    """Compare the QCs' scatter with the samples', and show their course over the run."""
    heading, ratios = "Quality controls", controls.ratios
    if not ratios.iloc[:, 0].any():
        return Part(heading, ["No variable varies in three or more of the QC samples."])
    *before, after = (f"{median:.0f}%" for median in ratios.median())
    about = (
        f"After preprocessing, the median variable's standard deviation in the "
        f"{counted(len(controls), 'QC sample')} is {after} of that in the samples. The lower, the "
        "less of the variation is analytical."
    )
    axis = "The QCs on their own first principal component."
    if before:
        about += f" Before the drift correction it was {before[0]}."
        axis = "The QCs on the first principal component that they had before the correction."
    pictures = [
        picture("A curve further to the left shows more precise data.", _draw_ratios, ratios),
        picture(f"{axis} Drift shows as a trend or a step.", _draw_scores, controls.scores),
    ]
    return Part(heading, [about], pictures=pictures)
