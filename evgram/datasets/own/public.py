"""The class lists of Cityscapes and CamVid, whose downloads may hold none."""

import re

from evgram.datasets.classlist import parse_legend
from evgram.datasets.legend import Legend

CITYSCAPES_LICENCE = "Trained on Cityscapes (Cordts et al.), whose terms allow no commercial use."
CAMVID_LICENCE = "Trained on CamVid (Brostow, Fauqueur and Cipolla). See its terms."
CAMVID_FRAME = re.compile("0001TP|0006R0|0016E5|Seq05VD")  # its four drives


def cityscapes() -> Legend:
    """The 19 classes that Cityscapes scores, by their ids. Those with instances are things."""
    return _listed(
        "7 road #804080; 8 sidewalk #f423e8; 11 building #464646; 12 wall #66669c;"
        "13 fence #be9999; 17 pole #999999; 19 traffic light #faaa1e stuff;"
        "20 traffic sign #dcdc00 stuff; 21 vegetation #6b8e23; 22 terrain #98fb98; 23 sky #4682b4;"
        "24 person #dc143c; 25 rider #ff0000; 26 car #00008e; 27 truck #000046; 28 bus #003c64;"
        "31 train #005064; 32 motorcycle #0000e6; 33 bicycle #770b20;"
        + ";".join(f"{n} void" for n in [*range(7), 9, 10, 14, 15, 16, 18, 29, 30])
    )


def camvid() -> Legend:
    """The original classes, by their colours. A few frames hold stray ones."""
    return _listed(
        "Animal #408040 thing; Archway #c00080; Bicyclist #0080c0; Bridge #008040;"
        "Building #800000; Car #400080; CartLuggagePram #4000c0 thing; Child #c08040;"
        "Column_Pole #c0c080; Fence #404080; LaneMkgsDriv #8000c0; LaneMkgsNonDriv #c00040;"
        "Misc_Text #808040; MotorcycleScooter #c000c0; OtherMoving #804040 thing;"
        "ParkingBlock #40c080; Pedestrian #404000; Road #804080; RoadShoulder #8080c0;"
        "Sidewalk #0000c0; SignSymbol #c08080; Sky #808080; SUVPickupTruck #4080c0;"
        "TrafficCone #000040 thing; TrafficLight #004040; Train #c04080; Tree #808000;"
        "Truck_Bus #c080c0; Tunnel #400040; VegetationMisc #c0c000; Wall #40c000",
        lenient=True,
    )


def camvid_of_segnet() -> Legend:
    """The eleven classes of the copy that came with SegNet, by their indices."""
    return _listed(
        "0 sky; 1 building; 2 pole; 3 road; 4 sidewalk; 5 tree stuff either; 6 sign; 7 fence;"
        "8 car; 9 pedestrian; 10 bicyclist; 11 void"
    )


def _listed(classes: str, lenient: bool = False) -> Legend:
    return parse_legend(classes.replace(";", "\n"), lenient)
