"""Scenes, their classes, and their segments.

The modules `calibration`, `images` and `scans` read files. The others hold the core types, and
import none of those three.
"""

from evgram.scene.camera import Camera, Lens, Pose
from evgram.scene.classes import VOID, Class, Classes
from evgram.scene.scene import Scene
from evgram.scene.segments import Ints, Segments

__all__ = ["VOID", "Camera", "Class", "Classes", "Ints", "Lens", "Pose", "Scene", "Segments"]
