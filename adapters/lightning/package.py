"""Lightning under whichever of its two import names is being tested."""

from importlib import import_module
from importlib.util import find_spec

from stepspec.adapters.builtin import lightning_package

_UNIFIED = lightning_package() == "lightning"
PYTORCH_NAME = "lightning.pytorch" if _UNIFIED else "pytorch_lightning"
FABRIC_NAME = "lightning.fabric" if _UNIFIED else "lightning_fabric"

# Old releases of torchmetrics, as used with Lightning 1.4, use tqdm.auto without importing it.
import_module("tqdm.auto")
pl = import_module(PYTORCH_NAME)
# Releases before 1.9 have no Fabric, and its subjects are then unsupported.
lf = import_module(FABRIC_NAME if find_spec(FABRIC_NAME) else PYTORCH_NAME)
