"""A Sphinx extension that runs a page's Python blocks, and shows what they print and draw."""

import base64
import io
import re
from contextlib import chdir, redirect_stdout
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import matplotlib.pyplot as plt
import pandas as pd
from sphinx.application import Sphinx

MARKER = "<!-- figure: "
BLOCK = re.compile(
    rf"^```python\n(?P<code>.*?)^```\n(?:\n{MARKER}(?P<alt>[^\n]*) -->)?", re.DOTALL | re.MULTILINE
)
# Without these, pandas fits its tables to the terminal of whoever builds the docs.
TABLE_LAYOUT = ("display.width", 100, "display.max_columns", 20)
STYLE = Path(__file__).with_name("printed.css")


def current_figure(alt: str) -> str:
    """Return the figure that was drawn last, as a Markdown image."""
    png = io.BytesIO()
    plt.savefig(png, format="png", dpi=110, bbox_inches="tight")
    return f"![{alt}](data:image/png;base64,{base64.b64encode(png.getvalue()).decode()})"


def with_results(page: str, name: str) -> str:
    """Return the page with each block's printed text after it, and a figure after each marker."""
    namespace: dict[str, Any] = {}

    def run(block: re.Match[str]) -> str:
        with redirect_stdout(io.StringIO()) as printed:
            exec(compile(block["code"], name, "exec"), namespace)
        text = printed.getvalue().rstrip()
        output = f"\n\n```{{code-block}} text\n:class: printed\n\n{text}\n```\n" if text else ""
        image = f"\n\n{current_figure(block['alt'])}" if block["alt"] else ""
        plt.close("all")
        return block[0] + output + image

    plt.switch_backend("agg")
    with TemporaryDirectory() as folder, chdir(folder), pd.option_context(*TABLE_LAYOUT):
        return BLOCK.sub(run, page)


def run_page(app: Sphinx, docname: str, source: list[str]) -> None:
    """Run the blocks of a page that has figure markers."""
    if f"\n{MARKER}" in source[0]:
        source[0] = with_results(source[0], docname)


def add_style(app: Sphinx) -> None:
    """Have the build copy and link the style of printed text."""
    app.config.html_static_path.append(str(STYLE))
    app.add_css_file(STYLE.name)


def setup(app: Sphinx) -> dict[str, bool]:
    """Register the extension."""
    app.connect("builder-inited", add_style)
    app.connect("source-read", run_page)
    return {"parallel_read_safe": True}
