"""Programs on real Lava: in a supervised worker, or as a folder that runs by itself."""

from neurodyn_hw_targets.lava.export import export_lava
from neurodyn_hw_targets.lava.simulator import Lava
from neurodyn_hw_targets.lava.status import LavaStatus, lava_status

__all__ = ["Lava", "LavaStatus", "export_lava", "lava_status"]
