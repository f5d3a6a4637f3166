"""Sphinx settings. The build uses no network."""

import sys
from importlib import metadata
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parent / "_extensions"))

project = "ascakit"
author = "The ascakit developers"
project_copyright = author
release = metadata.version("ascakit")

extensions = [
    "myst_parser",
    "numpydoc",
    "page_figures",
    "public_api",
    "simulation_results",
    "sphinx.ext.autodoc",
    "sphinx.ext.autosummary",
]
exclude_patterns = ["_build"]

html_theme = "furo"
html_title = f"ascakit {release}"

myst_enable_extensions = ["deflist", "dollarmath"]
myst_heading_anchors = 3

default_role = "code"
autodoc_member_order = "bysource"
autodoc_typehints = "none"  # The docstrings give the types in words.
autosummary_generate = False
numpydoc_show_class_members = False  # autodoc lists them.
