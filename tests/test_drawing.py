import math

import numpy as np
import pytest

from neurodyn.environments.cartpole import DIFFICULTIES
from neurodyn.environments.drawing import draw_cartpole

WOOD, RED = (0xC5, 0x8B, 0x4E), (0xB4, 0x23, 0x18)


def pixels(picture, colour):
    return np.nonzero((picture == colour).all(axis=2))


@pytest.mark.parametrize("difficulty", DIFFICULTIES.values(), ids=DIFFICULTIES)
def test_the_pole_is_drawn_to_scale_where_the_state_says(difficulty):
    picture = draw_cartpole(np.array([-1.0, 0, 0.15, 0]), difficulty)
    assert (picture.shape, picture.dtype) == ((400, 600, 3), np.uint8)
    rows, columns = pixels(picture, WOOD)
    length_px = 200 * difficulty.half_length_m
    assert np.ptp(rows) == pytest.approx(length_px * math.cos(0.15), abs=6)
    assert columns.mean() == pytest.approx(200 + length_px / 2 * math.sin(0.15), abs=2)


def test_only_what_has_left_its_bounds_is_red():
    upright, fallen, away = (
        len(pixels(draw_cartpole(np.array(state), DIFFICULTIES["easy"]), RED)[0])
        for state in ([2.3, 0, 0.2, 0], [0, 0, -0.22, 0], [2.5, 0, 0, 0])
    )
    assert upright == 0 < min(fallen, away)
