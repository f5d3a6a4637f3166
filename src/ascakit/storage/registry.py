"""Every kind of record that a file may hold.

The names of the kinds and of their fields are the format. To change one, or what a field means,
add a migration to ``archive.UPGRADES``.
"""

from ascakit.storage.designs import DESIGNS
from ascakit.storage.fits import FITS
from ascakit.storage.models import MODELS
from ascakit.storage.relatives import RELATIVES
from ascakit.storage.results import RESULTS
from ascakit.storage.steps import STEPS

KINDS = [*DESIGNS, *STEPS, *FITS, *MODELS, *RESULTS, *RELATIVES]
