"""A study's `target` setting. A file is prepared data, so that it is in the key and reaches the workers."""

import json
from dataclasses import asdict

from neurodyn.studies.study import Data
from neurodyn_hw_targets.target import TARGETS, Target, get_target


def target_data(setting: str) -> dict[str, str]:
    """The entries for `prepare`: none for a built-in name. A wrong setting is refused."""
    return {} if setting.lower() in TARGETS else {"target": json.dumps(asdict(get_target(setting)))}


def prepared_target(setting: str, data: Data) -> Target:
    return Target(**json.loads(data["target"])) if "target" in data else TARGETS[setting.lower()]
