"""Small tasks whose logs are like real ones: random, steady, unbroken or partly hidden."""

from experiments.plants.base import Plant
from experiments.plants.building import Building, DitheredBuilding
from experiments.plants.chance import Gamble, Inventory, LateGamble
from experiments.plants.held_out import Battery, Workshop
from experiments.plants.motion import Cart, IdleStart, Tank

PLANTS: dict[str, type[Plant]] = {
    "gamble": Gamble,
    "late-gamble": LateGamble,
    "inventory": Inventory,
    "tank": Tank,
    "building": Building,
    "building-dither": DitheredBuilding,
    "idle-start": IdleStart,
    "cart": Cart,
    "workshop": Workshop,
    "battery": Battery,
}
