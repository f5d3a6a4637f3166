"""Write the file that is kept for this version of the format: ``python tests/kept_files.py``.

Beside it goes what the results said before they were saved, and the format's fields. Run it once
for each new version. A file that a release has shipped with is never written again.
"""

import json
from pathlib import Path

import numpy as np
import pandas as pd

import ascakit as ak
from ascakit.storage import archive
from ascakit.storage.registry import KINDS
from storage_cases import everything, public_attributes

FOLDER = Path(__file__).parent / "storage" / "kept"


def fields():
    return {kind.name: " ".join(sorted(kind.stored_names)) for kind in KINDS}


def answers(result):
    """Return a result's public attributes, and what some calls of it give."""
    found = {"itself": result} if isinstance(result, pd.DataFrame) else public_attributes(result)
    if isinstance(result, ak.factorize.EffectModel):
        term = "A:B" if "A:B" in result.design.terms else "A"
        found |= {"effect": result.effect(term), "means": result.marginal_means("A")}
        if not isinstance(result, ak.factorize.GLMModel):
            new = pd.DataFrame(result.responses.values + 1, columns=result.responses.variables)
            table = result.design.table.reset_index(drop=True)
            found["transform"] = result.transform(new, term, 1, design=table)
    if isinstance(result, ak.inference.Anova):
        found["contrast"] = result.contrast("B", [1, -1, 0])
    if isinstance(result, ak.methods.AnovaPLS):
        found["predict"] = result.predict(result.model.responses.values + 1)
    if isinstance(result, ak.methods.Manova):
        found["canonical"] = result.canonical("B").scores
    return found


def numbers(value):
    """Return the numbers in a value as a table, which is empty if it has none."""
    if isinstance(value, dict):
        value = np.array([x for x in value.values() if isinstance(x, float)])
    if not isinstance(value, float | np.ndarray | pd.Series | pd.DataFrame):
        return pd.DataFrame()
    table = value if isinstance(value, pd.DataFrame) else pd.DataFrame(np.ravel(value))
    return table.select_dtypes(float)


def sums(table):
    """Return the sum of the sizes of a table's numbers, and a sum that depends on their order."""
    values = np.nan_to_num(table.to_numpy(float, na_value=np.nan), nan=-1, posinf=2, neginf=-2)
    return [np.abs(values).sum(), values.ravel() @ np.cos(np.arange(values.size))]


def main():
    results, path = everything(), FOLDER / f"version_{archive.version()}.ascakit"
    if path.exists():
        raise SystemExit(f"{path} is kept for good. A changed format needs a new version.")
    expected = {}
    for name, result in results.items():
        for attribute, value in answers(result).items():
            if (table := numbers(value)).size:
                expected[f"{name}.{attribute}"] = sums(table)
    ak.save(results, path)
    lines = (
        ",\n".join(f"{json.dumps(key)}: {json.dumps(value)}" for key, value in part.items())
        for part in (fields(), expected)
    )
    text = '{{"fields": {{\n{}\n}},\n"numbers": {{\n{}\n}}}}\n'.format(*lines)
    path.with_suffix(".json").write_text(text, encoding="utf-8")


if __name__ == "__main__":
    main()
