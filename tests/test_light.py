from dataclasses import replace

import numpy as np
import pytest

import evgram as eg
from evgram.experiments import Variant, compare
from evgram.scene import Segments
from evgram.scene.light import grey, neutral

GAINS = [(1, 1.15, 1), (0.85, 1, 1), (1, 1, 1.15), (0.5, 0.5, 0.5)]


def lit(gains):
    def change(scene):
        return replace(scene, image=(scene.image * np.array(gains)).clip(0, 255).astype(np.uint8))

    return change


def without_colour(scene):
    return replace(scene, image=grey(scene.image))


@pytest.mark.parametrize("gains", GAINS)
def test_another_light_gives_the_same_neutral_image(street, gains):
    changed = lit(gains)(street).image
    before = np.abs(changed * 1.0 - street.image).mean()
    assert np.abs(neutral(changed) * 1.0 - neutral(street.image)).mean() < before / 3


def test_a_clipped_sky_stays_white(street):
    image = street.image.copy()
    image[:60] = 255
    assert neutral(lit((1, 1.2, 1))(replace(street, image=image)).image)[:60].min() > 245


@pytest.mark.parametrize("level", [0, 90, 255])
def test_a_flat_image_stays_flat_and_grey(level):
    assert np.ptp(neutral(np.full((32, 32, 3), level, np.uint8))) == 0


def test_segments_know_a_grey_image_even_when_it_is_toned(street):
    sepia = lit((1, 0.9, 0.8))(without_colour(street))
    found = [Segments.of(x, count=50, balanced=True).colourless for x in (street, sepia)]
    assert found == [False, True]


@pytest.mark.real_data
def test_a_classical_model_bears_other_light_and_no_colour():
    model, frames = eg.Model.load("unizg"), eg.datasets.load("unizg:test")[::12]
    faults = {
        "as it is": None,
        "green": lit(GAINS[0]),
        "dark": lit(GAINS[3]),
        "grey": without_colour,
    }
    variants = {name: Variant(model, fault=fault) for name, fault in faults.items()}
    scores = compare(variants, frames, jobs=1, progress=False).table().loc["mean IoU"]
    assert min(scores["green"], scores["dark"]) > scores["as it is"] - 3
    assert scores["grey"] > scores["as it is"] - 7
