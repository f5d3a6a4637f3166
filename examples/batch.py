"""Test one formula on many files of comma-, tab- or semicolon-separated values, unattended.

    python batch.py "genotype * diet" studies/*.csv --scale auto --out results

Each file has a row for each sample, with its id, the formula's columns and the responses. Every
column that is not the id, in the formula or named in --ignore counts as a response. Each file gets
a table of the same name in the output folder. A file that fails does not stop the others: its
cause goes to standard error, it has no table, and the exit status is 1.
"""

import argparse
import csv
import sys
import warnings
from pathlib import Path

import pandas as pd

import ascakit as ak

LAYOUT = ("engine", "sep", "decimal", "thousands", "na_values", "skiprows", "encoding")
CURES = "For lines above the header give --skiprows; if the separator was mistaken, give --sep."
FLAGS = "An option such as decimal=',' is a flag here: --decimal ,  To drop a column give --ignore."


def parse_options() -> argparse.Namespace:
    """Read the command line."""
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("formula")
    parser.add_argument("files", nargs="+", type=Path)
    parser.add_argument("--out", type=Path, default=Path("results"), help="default: results")
    parser.add_argument("--id", default="sample", help="the column of ids; default: sample")
    parser.add_argument("--ignore", action="append", default=[], help="a column to leave out")
    parser.add_argument("--scale", choices=["auto", "pareto"])
    parser.add_argument("--missing", choices=["raise", "impute", "censored"], default="raise")
    parser.add_argument(
        "--sep",
        type=lambda text: text.replace(r"\t", "\t"),
        help="the separator; default: the header's, or a semicolon with --decimal ,",
    )
    parser.add_argument("--decimal", default=".", help="the decimal mark; default: a point")
    parser.add_argument("--thousands", help="the mark that groups digits; default: none")
    parser.add_argument("--na-values", action="append", help="a text that marks a missing value")
    parser.add_argument("--skiprows", type=int, default=0, help="lines above the header")
    parser.add_argument("--encoding", default="utf-8-sig", help="such as cp1252 or utf-16")
    options = parser.parse_args()
    # The reader that finds a separator would take 1.234 for a fraction beside decimal commas too.
    if options.decimal != ".":
        options.sep = options.sep or ";"
    options.engine = "c" if options.sep else "python"
    if len({path.name.casefold() for path in options.files}) < len(options.files):
        parser.error("two files have the same name, so one table would replace the other")
    if any(path.resolve() == (options.out / path.name).resolve() for path in options.files):
        parser.error("--out is the folder of the files, so the tables would replace them")
    return options


def read(path: Path, options: argparse.Namespace) -> pd.DataFrame:
    """Read one file, less its empty rows and its empty columns that have no name."""
    layout = {name: getattr(options, name) for name in LAYOUT}
    as_text = dict.fromkeys((options.id, options.id.upper(), options.id.title()), str)
    try:
        # pandas only warns when it cuts rows that are longer than the header.
        with warnings.catch_warnings(action="error", category=pd.errors.ParserWarning):
            table = pd.read_csv(path, index_col=False, dtype=as_text, **layout)
    except (pd.errors.ParserError, pd.errors.ParserWarning) as error:
        raise ValueError(f"Rows have more fields than the first line. {CURES} ({error})") from None
    except (csv.Error, pd.errors.EmptyDataError):
        raise ValueError(f"The file is empty, or its first line is. {CURES}") from None
    except UnicodeError as error:
        raise ValueError(f"The text is not {options.encoding}: give its --encoding.") from error
    padding = table.columns.str.startswith("Unnamed: ") & table.isna().all()
    return table.loc[:, ~padding].rename(columns=str.strip).dropna(how="all")


def by_sample(table: pd.DataFrame, options: argparse.Namespace) -> pd.DataFrame:
    """Make the sample ids the index, and drop the columns to ignore."""
    alike = [name for name in table if name.casefold() == options.id.casefold()]
    if options.id not in table and len(alike) != 1:
        raise ValueError(
            f"No column is called {options.id!r} (--id): the header starts "
            f"{list(table)[:4]!s:.100}. {CURES}"
        )
    name = options.id if options.id in table else alike[0]
    ids = table[name].astype("string").str.strip().replace("", pd.NA)
    if len(lacking := ids.index[ids.isna()]):
        if len(lacking) == len(ids):
            raise ValueError(
                f"The column {name!r} is empty. Fill it in, or name another with --id."
            )
        only_the_first = list(lacking) == [ids.index[0]]
        cure = "If it holds units, delete it." if only_the_first else "Give each sample one."
        raise ValueError(f"Data row {lacking[0] + 1} has no id. {cure}")
    if len(repeated := ids[ids.duplicated()]):
        raise ValueError(f"Sample ids repeat, such as {repeated.iloc[0]!r}. Keep one row of each.")
    return table.set_axis(ids).drop(columns=[name, *options.ignore])


def refuse_points(table: pd.DataFrame) -> None:
    """Refuse 1.234 beside decimal commas: pandas leaves it as text, which reads as a fraction."""
    for name, column in table.select_dtypes(exclude="number").items():
        if len(found := column[column.astype(str).str.fullmatch(r"\s*[-+]?[\d.]+\.\d{3}\s*")]):
            raise ValueError(
                f"{name!r} holds {found.iloc[0]!r}. If the point groups digits, give --thousands ."
            )


def analyse(path: Path, options: argparse.Namespace) -> str:
    """Write one file's tested table, and say what was analysed."""
    target = options.out / path.name
    target.unlink(missing_ok=True)  # an earlier run's table must not pass for this one's
    table = by_sample(read(path, options), options)
    if options.decimal != ".":
        refuse_points(table)
    model = ak.asca(table, options.formula, scale=options.scale, missing=options.missing)
    ak.permutation_test(model, rng=0).table.to_csv(target, index_label="term", float_format="%.10g")
    return " ".join(model.description)


def main() -> int:
    """Analyse every file, and return the exit status."""
    options = parse_options()
    options.out.mkdir(parents=True, exist_ok=True)
    failures = 0
    for path in options.files:
        try:
            print(f"{path}: {analyse(path, options)}")
        except Exception as error:
            failures += 1
            print(f"{path}: FAILED: {' '.join(str(error).split())}", file=sys.stderr)
    if failures:
        print(FLAGS, file=sys.stderr)
    print(f"{len(options.files) - failures} of {len(options.files)} files analysed.")
    return 1 if failures else 0


if __name__ == "__main__":
    sys.exit(main())
