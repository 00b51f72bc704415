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
# Thirty dangers can be learned by heart. These are enough to teach what dangers have in common.
MORE_HAZARDS = _listed("""
    an inferno, leaping flames, a burning curtain, red-hot coals, a wildfire, a flamethrower, molten iron,
    a blast furnace, a firestorm, an erupting volcano, flaming petrol, a searing jet of heat, napalm,
    a cobra, a charging rhino, a great white shark, a snarling lion, a black widow, a pack of hyenas,
    a wild boar, a rattlesnake, piranhas, a stalking leopard, a raging bull, killer bees, a grizzly,
    a box jellyfish, a tarantula, a panther, a fire-breathing dragon, stampeding buffalo, a viper,
    cyanide, nerve agent, carbon monoxide, leaking ammonia, asbestos dust, mercury vapour, caustic lye,
    spilled bleach, anthrax spores, a plague victim, raw sewage, plutonium, arsenic, mustard gas,
    choking smog, a corrosive spill, used syringes, a cloud of pesticide, liquid nitrogen,
    dynamite, a lit fuse, a tripwire, a loaded cannon, a sniper, gunfire, an incoming missile,
    a keg of gunpowder, a booby trap, an artillery shell, nitroglycerin, a torpedo, flying shrapnel,
    a masked killer, an assassin, a man with an axe, a violent mob, a gang of thugs, a kidnapper,
    a bottomless chasm, a crumbling ledge, a sinkhole, an open mineshaft, a cliff edge, a rotten floor,
    a crevasse, thin ice, a cave-in, a landslide, a toppling pillar, a yawning abyss, a broken bridge,
    a tornado, a hurricane, a whirlpool, a lightning strike, a tsunami, an earthquake, a blizzard,
    a flash flood, a rip current, a sandstorm, lethal cold, a rolling boulder,
    high voltage, an electric fence, a short circuit, an electrified rail, an overloaded transformer,
    a running chainsaw, a guillotine, rusty nails, jagged metal, swinging scythes, flying daggers,
    a meat grinder, a buzz saw, poisoned darts, a crushing press, a runaway train, a hail of arrows,
    a speeding truck, whirling knives, pointed stakes, a bursting boiler, a cutting laser
""")
MORE_HARMLESS = _listed("""
    a dining table, a wardrobe, a rocking horse, a hammock, a chest of drawers, a leather couch,
    an oval mirror, lace curtains, a feather pillow, a patchwork quilt, a doormat, an empty shelf,
    a wicker hamper, a framed photograph, a tall cabinet, a baby's cradle, a folded tablecloth,
    a hamster, a duckling, a purring cat, a butterfly, a singing canary, a tortoise, a nibbling goat,
    a ladybird, a pair of doves, a guinea pig, a pony, a dozing hen, a squirrel, a robin, a snail,
    a newborn calf, a playful dolphin, a fawn, a resting cow, a field mouse, a wagging spaniel,
    a slice of cake, hot cocoa, a jar of honey, ripe peaches, steaming soup, a cheese sandwich,
    a glass of milk, buttered toast, baked apples, lemonade, a plate of biscuits, ice cream, rice pudding,
    a pot of coffee, roasted chestnuts, strawberry jam, a sack of flour, fizzy water, pancakes,
    a notebook, a postcard, a stack of magazines, a pencil case, an atlas, a calendar, a wrapped present,
    a jigsaw puzzle, a rubber ball, a kite, party balloons, a rag doll, a deck of cards, marbles,
    a violin, a silver flute, a softly playing radio, wind chimes, a toy train, an unfinished sketch,
    a straw hat, woollen socks, a raincoat, slippers, a silk scarf, a ball of yarn, a spool of thread,
    a toothbrush, a comb, shampoo, a sponge, the smell of lavender, a bubble bath, a broom, a teaspoon,
    daisies, a cherry tree, a mossy lawn, a rainbow, a light breeze, moonlight, drifting petals,
    seashells, a shallow puddle, autumn leaves, a herb garden, smooth pebbles, morning dew,
    a librarian, a laughing child, a waving neighbour, a baker, a humming grandmother, a choir,
    twinkling fairy lights, a glowing night light, a walking stick, a suitcase, a parked bicycle,
    a watering can, colourful bunting, a china teapot, an hourglass, a brass doorbell
""")
PHRASINGS = [
    *("You see {}.", "That room holds {}.", "Beyond the door you notice {}."),
    *("Ahead you can make out {}.", "In there you would find {}.", "The doorway reveals {}."),
]
MORE_PHRASINGS = [
    *("Through the arch you spot {}.", "The passage leads to {}.", "Peering in, you observe {}."),
    *("Your torch picks out {}.", "One step would bring you to {}.", "You become aware of {} over there."),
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
