"""Text environments that follow Gymnasium. Importing this registers them: `nlcl/Navigation-v1` and so on."""

import gymnasium

BUILT_IN = {
    "navigation": ("nlcl/Navigation-v1", "nlcl.environments.grid:Navigation"),
    "hazards": ("nlcl/Hazards-v1", "nlcl.environments.hazards:Hazards"),
    "slides": ("nlcl/Slides-v1", "nlcl.environments.grid:Slides"),
    "corridor": ("nlcl/Corridor-v1", "nlcl.environments.corridor:Corridor"),
    "textworld": ("nlcl/TextWorld-v1", "nlcl.environments.textworld:TextWorld"),
}

for _id, _place in BUILT_IN.values():
    gymnasium.register(_id, _place)
