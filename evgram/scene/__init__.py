"""Scenes, their classes, and their segments.

The modules `calibration`, `images` and `scans` read files. The others hold the core types, and
import none of those three.
"""

from evgram.scene.camera import Camera, Lens, Pose
from evgram.scene.classes import VOID, Class, Classes, coarser, distinct_colour
from evgram.scene.scene import Scene, nearest, resample
from evgram.scene.segments import Ints, Segments, components, medians, sum_by

__all__ = ["VOID", "Camera", "Class", "Classes", "Ints", "Lens", "Pose", "Scene", "Segments"]
