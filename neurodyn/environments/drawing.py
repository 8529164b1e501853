"""Pictures of CartPole."""

import math

import numpy as np
from PIL import Image, ImageDraw

from neurodyn.environments.cartpole import MAX_ANGLE_RAD, MAX_POSITION_M, Difficulty
from neurodyn_exporters.ops import Array

WIDTH_PX, HEIGHT_PX = 600, 400
# One scale for every difficulty, so that a longer pole looks longer. The longest, of 3 m, just fits.
PX_PER_M = 100
TRACK_PX = 350
_CART_WIDTH_PX, _CART_HEIGHT_PX, _POLE_WIDTH_PX = 56, 28, 10
_TRACK, _GUIDE, _CART, _POLE, _FALLEN = "#6b7280", "#d9dee5", "#1f2933", "#c58b4e", "#b42318"


def draw_cartpole(state: Array, difficulty: Difficulty) -> Array:
    """A (400, 600, 3) uint8 picture of one cart's position, velocity, angle and angular velocity.

    Posts mark the ends of the track, and faint lines the angles at which the episode ends. What has left
    its bounds is red.
    """
    position_m, _, angle_rad, _ = map(float, np.ravel(state))
    image = Image.new("RGB", (WIDTH_PX, HEIGHT_PX), "white")
    pen = ImageDraw.Draw(image)
    pen.line([(0, TRACK_PX), (WIDTH_PX, TRACK_PX)], _TRACK, 2)
    for end_m in (-MAX_POSITION_M, MAX_POSITION_M):
        pen.line([(_across(end_m), TRACK_PX - 12), (_across(end_m), TRACK_PX + 12)], _TRACK, 4)
    x, y = hinge = _across(position_m), TRACK_PX - _CART_HEIGHT_PX / 2
    length_px = 2 * difficulty.half_length_m * PX_PER_M
    for limit_rad in (-MAX_ANGLE_RAD, MAX_ANGLE_RAD):
        pen.line([hinge, _tip(hinge, length_px, limit_rad)], _GUIDE, 2)
    cart = (x - _CART_WIDTH_PX / 2, y, x + _CART_WIDTH_PX / 2, y + _CART_HEIGHT_PX)
    pen.rounded_rectangle(cart, 4, _FALLEN if abs(position_m) > MAX_POSITION_M else _CART)
    colour = _FALLEN if abs(angle_rad) > MAX_ANGLE_RAD else _POLE
    pen.line([hinge, _tip(hinge, length_px, angle_rad)], colour, _POLE_WIDTH_PX)
    pen.ellipse((x - 5, y - 5, x + 5, y + 5), _TRACK)
    return np.array(image)


def _across(position_m: float) -> float:
    return WIDTH_PX / 2 + position_m * PX_PER_M


def _tip(hinge: tuple[float, float], length_px: float, angle_rad: float) -> tuple[float, float]:
    return hinge[0] + length_px * math.sin(angle_rad), hinge[1] - length_px * math.cos(angle_rad)
