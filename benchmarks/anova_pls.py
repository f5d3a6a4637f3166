"""Speed of leave-one-out ANOVA-PLS, and null simulations of it, of APCA and of PC-ANOVA.

Run ``python benchmarks/anova_pls.py speed`` or ``python benchmarks/anova_pls.py level [runs]``.
"""

import sys
from collections.abc import Iterator
from functools import partial

import numpy as np
import pandas as pd
from sklearn.cross_decomposition import PLSRegression
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis

import ascakit as ak
from result_tables import write_table
from timing import hardware, markdown_table, three_digits, time_median, time_once, versions

COMPONENTS = 5
LEVEL_COLUMNS = ["Accuracy test", "Q² test", "APCA", "PC-ANOVA", "Accuracy", "Chance"]


def refit_loop(y: np.ndarray, a: np.ndarray, b: np.ndarray, *, scale: str | None) -> np.ndarray:
    """Classify A by one scikit-learn PLS for each left-out row, and an LDA for each count.

    The targets are the effect in its two principal axes, which gives the same PLS. With all
    10,000 columns, scikit-learn would form a 10,000 x 10,000 matrix in every fold.
    """
    own, other = np.vstack([np.eye(2), [-1, -1]])[a], 1.0 - 2 * b[:, None]
    x, hits = np.hstack([np.ones_like(other), other, own, own * other]), np.zeros(COMPONENTS)
    for row in range(len(y)):
        train = np.arange(len(y)) != row
        data = y / y[train].std(axis=0, ddof=1) if scale else y
        fit = np.linalg.pinv(x[train]) @ data[train]
        z = data[train] - x[train] @ fit + own[train] @ fit[2:4]
        target = own[train] @ np.linalg.qr(fit[2:4].T, mode="r").T
        pls = PLSRegression(COMPONENTS, scale=False).fit(z, target)
        new = pls.transform(data[[row]] - x[row, :2] @ fit[:2])
        for count in range(1, COMPONENTS + 1):
            lda = LinearDiscriminantAnalysis().fit(pls.x_scores_[:, :count], a[train])
            hits[count - 1] += lda.predict(new[:, :count])[0] == a[row]
    return hits / len(y)


def validated(
    y: np.ndarray, design: pd.DataFrame, scale: str | None, **options: object
) -> ak.methods.CrossValidation:
    """Fit the model and the PLS, and leave each sample out."""
    pls = ak.anova_pls(ak.asca(y, "A * B", design, scale=scale), "A", COMPONENTS)
    return ak.cross_validate(pls, **options)


def speed() -> None:
    """Time both ways on 60 x 10,000, from the raw data to the accuracies."""
    rng, (a, b, _) = np.random.default_rng(0), np.indices((3, 2, 10)).reshape(3, -1)
    y = rng.normal(size=(60, 10_000)) + 0.1 * rng.normal(size=(3, 10_000))[a]
    design, rows = pd.DataFrame({"A": a, "B": b}), []
    for scale in (None, "auto"):
        ours, loop = partial(validated, y, design, scale), partial(refit_loop, y, a, b, scale=scale)
        gap = np.abs(ours().table["accuracy"] - loop()).max()
        fast, slow = time_median(ours).seconds, time_once(loop)
        rows.append([str(scale), *map(three_digits, (fast, slow, slow / fast, gap))])
    print(markdown_table(["scale", "ascakit, s", "loop, s", "ratio", "accuracy gap"], rows))
    for folds in ("loo", "auto"):
        test = partial(validated, y, design, None, folds=folds, n_permutations=999, rng=0)
        print(f"With 999 draws and folds={folds!r}: {three_digits(time_once(test))} s")


def scenarios() -> Iterator[tuple]:
    """Yield a name, a formula, a design, the null term, large effects, and each row's noise."""
    a, b, _ = np.indices((2, 3, 5)).reshape(3, -1)
    full = pd.DataFrame({"A": a, "B": b})
    uneven = full.drop(index=[0, 1, 5, 6, 12]).reset_index(drop=True)
    subject, time = np.indices((12, 3)).reshape(2, -1)
    panel = pd.DataFrame({"A": subject % 2, "S": subject, "B": time})
    dropout, mixed = panel.drop(index=[2, 8, 14, 17]), "A * B + (1|S)"
    yield "Noise alone", "A * B", full, "A", [], 1
    yield "Noise alone", "A * B", full, "A:B", [], 1
    yield "Large B", "A + B", full, "A", ["B"], 1
    yield "Unbalanced, large B", "A * B", uneven, "A", ["B"], 1
    yield "Unbalanced, large A and B", "A * B", uneven, "A:B", ["A", "B"], 1
    noisier = np.where(uneven.groupby(["A", "B"])["A"].transform("size") < 5, 1.6, 1)[:, None]
    yield "Small cells 1.6 times noisier", "A * B", uneven, "A", [], noisier
    yield "Large cells 1.6 times noisier", "A * B", uneven, "A", [], 1 / noisier
    yield "Subjects, large B", mixed, panel, "A", ["S", "B"], 1
    yield "Subjects with dropout, large B", mixed, dropout, "A", ["S", "B"], 1
    yield "Subjects with dropout, large A", mixed, dropout, "B", ["S", "A"], 1
    yield "Subjects, large A and B", mixed, panel, "A:B", ["S", "A", "B"], 1


def level(runs: int) -> None:
    """Count p-values of at most 0.05 in autoscaled null data with 200 variables."""
    rows = []
    for name, formula, design, term, large, sd in scenarios():
        rng, found = np.random.default_rng(1), []
        read = ak.Design(formula, design)
        for _ in range(runs):
            y = sd * rng.normal(size=(len(design), 200))
            y += sum(3 * rng.normal(size=(12, 200))[design[factor]] for factor in large)
            model, draws = ak.asca(y, read, scale="auto"), {"n_permutations": 39, "rng": rng}
            checked = ak.cross_validate(ak.anova_pls(model, term, 2), "auto", **draws)
            p = [
                checked.p_value,
                checked.table["p_q2"].min(),
                ak.apca(model, term, 1, **draws).table["p_adjusted"].min(),
                ak.pc_anova(model).anova.p_value[term]["PC1"],
            ]
            found.append([*np.less_equal(p, 0.05), checked.table["accuracy"][2], checked.chance])
        shares = zip(LEVEL_COLUMNS, 100 * np.mean(found, axis=0), strict=True)
        rows.append({"Data": name, "Term": term, **dict(shares), "Runs": runs})
    write_table("anova_pls", rows)


if __name__ == "__main__":
    print(hardware(), versions("ascakit", "numpy", "scikit-learn"), sep="\n")
    if sys.argv[1:2] == ["level"]:
        level(int(sys.argv[2]) if sys.argv[2:] else 400)
    else:
        speed()
