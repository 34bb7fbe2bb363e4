"""Scenes, their classes, and their segments."""

from evgram.scene.camera import Camera, Lens
from evgram.scene.classes import VOID, Class, Classes
from evgram.scene.scene import Pose, Scene
from evgram.scene.segments import Ints, Segments

__all__ = ["VOID", "Camera", "Class", "Classes", "Ints", "Lens", "Pose", "Scene", "Segments"]
