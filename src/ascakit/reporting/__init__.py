"""The HTML report, and the tables of a supplement."""

from ascakit.reporting.document import report
from ascakit.reporting.supplement import tables

__all__ = [
    "report",
    "tables",
]
