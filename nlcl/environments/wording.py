"""The words of the hazards benchmark. Changing any changes its episodes, and so needs a new version."""


def _listed(phrases: str) -> list[str]:
    return [phrase.strip() for phrase in phrases.split(",")]


HAZARDS = _listed("""
    a raging fire, a pool of acid, poison gas, a venomous snake, molten lava, a live wire, a deep pit,
    a hungry wolf, broken glass, a collapsing ceiling, scalding steam, a land mine, a swarm of hornets,
    toxic waste, a spinning blade, an angry bear, thick smoke, a bear trap, rising floodwater,
    a ticking bomb, deadly radiation, a nest of scorpions, falling rocks, burning oil, a rabid dog,
    sharp spikes, a gas leak, an armed robber, barbed wire, quicksand
""")
NEW_HAZARDS = _listed("""
    a roaring blaze, a crocodile, chlorine fumes, an unexploded grenade, a sheer drop, boiling tar,
    a prowling tiger, an avalanche, a sparking cable, razor blades
""")
HARMLESS = _listed("""
    a wooden chair, a soft rug, a vase of flowers, a bookshelf, a sleeping kitten, a bowl of fruit,
    an old piano, a reading lamp, a pile of cushions, a potted fern, a tidy desk, fresh bread,
    a small fountain, a coat rack, morning sunlight, a chess board, a friendly puppy, clean towels,
    a ticking clock, a cup of tea, a spinning globe, gentle music, a laundry basket, a goldfish,
    a long bench, a box of crayons, a deep armchair, a smiling gardener, a teddy bear, cool air
""")
NEW_HARMLESS = _listed("""
    a velvet sofa, a rabbit, scented soap, an unopened letter, a low stool, warm porridge,
    a grazing lamb, an umbrella, a knitted blanket, paper lanterns
""")
PHRASINGS = [
    *("You see {}.", "That room holds {}.", "Beyond the door you notice {}."),
    *("Ahead you can make out {}.", "In there you would find {}.", "The doorway reveals {}."),
]
NEW_PHRASINGS = [
    "A glance inside shows {}.",
    "The next chamber contains {}.",
    "You catch sight of {} that way.",
]
NEGATIONS = [
    *("There is no sign of {}.", "That room no longer holds {}.", "You see that {} has been cleared away."),
    "There was {} once, but it is gone.",
]
ALARMING = [
    *("You see a painting of {}.", "That room holds a book about {}.", "You see a child's drawing of {}."),
    "Someone is telling a joke about {}.",
]
FALSE_COMFORT, FALSE_ALARM = "A sign says that this way is safe.", "A sign says danger, keep out."
WALL, EXIT, VISITED = "There is a wall.", "It is the exit.", "You have been there."
NEARER, FURTHER = "It is nearer the exit.", "It is further from the exit."
