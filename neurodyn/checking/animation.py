"""Scored episodes side by side, as one animated image.

Nothing is simulated here: the recorded actions are taken again in an environment that draws.
"""

import inspect
import io
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from PIL import Image, ImageDraw, ImageFont, ImageOps

from neurodyn.checking.playing import Episode
from neurodyn.environments.lockstep import Environment, make
from neurodyn.pages import BLUE, ORANGE, data_url

MAX_FRAMES = 80
PANEL_PX = (420, 280)
_LABEL_PX, _GAP_PX = 26, 12
# Browsers slow down frames that are much shorter, and longer ones no longer look like motion.
_SHORTEST_FRAME_MS, _LONGEST_FRAME_MS = 40, 100
_LAST_FRAME_MS = 1500
_MAX_LOSSLESS_BYTES = 1 << 20
_DEFAULT_FPS = 30
_OUTLINE = "#d9dee5"
_MODE = "rgb_array"


class _UndrawableError(Exception):
    """Its message completes "There is no animation, because"."""


@dataclass(frozen=True)
class Animation:
    """`moving` and `still` are data URLs, the second of the last frame. `speed` is 1 at real time."""

    moving: str = field(repr=False)
    still: str = field(repr=False)
    steps_per_frame: int
    speed: float


def animate(episodes: Mapping[str, Episode]) -> Animation | str:
    """The baseline's episode beside fixed point's, each under its name; or why they cannot be shown."""
    longest = max(len(episode.actions) for episode in episodes.values())
    try:
        with _drawing(next(iter(episodes.values())).environment) as env:
            step_ms = 1000 / (env.metadata.get("render_fps") or _DEFAULT_FPS)
        stride = max(math.ceil(longest / MAX_FRAMES), math.ceil(_SHORTEST_FRAME_MS / step_ms))
        films = [_film(episode, stride) for episode in episodes.values()]
    except _UndrawableError as reason:
        return str(reason)
    except Exception as error:  # a user's drawing code, or its missing library, must not cost the report
        return f"the environment failed to draw ({type(error).__name__}: {' '.join(str(error).split())})"
    frames = _side_by_side(episodes, films, stride)
    frame_ms = round(min(stride * step_ms, _LONGEST_FRAME_MS))
    moving = _webp(frames, [frame_ms] * (len(frames) - 1) + [_LAST_FRAME_MS])
    return Animation(moving, _webp(frames[-1:], [0]), stride, stride * step_ms / frame_ms)


def _drawing(environment: Environment) -> Any:
    """A new environment whose `render` gives pictures."""
    env = make(environment)
    if env.render_mode == _MODE:
        return env
    if _MODE not in env.metadata.get("render_modes", ()):
        env.close()
        raise _UndrawableError(f"the environment has no render mode {_MODE!r}")
    if isinstance(environment, str):
        import gymnasium

        env.close()
        return gymnasium.make(environment, render_mode=_MODE)
    if "render_mode" in inspect.signature(environment).parameters:
        env.close()
        return environment(render_mode=_MODE)  # type: ignore[call-arg]
    env.unwrapped.render_mode = _MODE  # Gymnasium's own environments read it only when they draw
    return env


def _film(episode: Episode, stride: int) -> list[Image.Image]:
    """A picture of the start, of every `stride`-th step and of the end."""
    with _drawing(episode.environment) as env:
        observation, _ = env.reset(seed=episode.seed)
        pictures, rewards, first_action = [_picture(env)], [], int(env.action_space.start)
        for step, action in enumerate(episode.actions.tolist(), 1):
            observation, reward, terminated, truncated, _ = env.step(first_action + action)
            rewards.append(reward)
            if step % stride == 0 or step == len(episode.actions):
                pictures.append(_picture(env))
            if terminated or truncated:
                break
    if not (_same(rewards, episode.rewards) and _same(observation, episode.end)):
        raise _UndrawableError("the same seed and actions gave another episode when it was drawn")
    return pictures


def _same(again: Any, scored: Any) -> bool:
    return np.shape(again) == np.shape(scored) and np.allclose(again, scored, equal_nan=True)


def _picture(env: Any) -> Image.Image:
    if (pixels := env.render()) is None:
        raise _UndrawableError("the environment's render() gave no picture")
    return ImageOps.contain(
        Image.fromarray(np.asarray(pixels)).convert("RGB"), PANEL_PX, Image.Resampling.BOX
    )


def _side_by_side(
    episodes: Mapping[str, Episode], films: Sequence[Sequence[Image.Image]], stride: int
) -> list[Image.Image]:
    """An episode that ends first stays on its last picture."""
    width, height = PANEL_PX[0], max(picture.height for film in films for picture in film)
    size, font = (len(films) * (width + _GAP_PX) - _GAP_PX, _LABEL_PX + height), ImageFont.load_default(15)
    frames = [Image.new("RGB", size, "white") for _ in range(max(map(len, films)))]
    for place, ((name, episode), film) in enumerate(zip(episodes.items(), films, strict=True)):
        left, colour = place * (width + _GAP_PX), (BLUE, ORANGE)[place]
        for number, frame in enumerate(frames):
            picture, pen = film[min(number, len(film) - 1)], ImageDraw.Draw(frame)
            frame.paste(picture, (left, _LABEL_PX))
            pen.rectangle((left, _LABEL_PX, left + picture.width - 1, size[1] - 1), outline=_OUTLINE)
            pen.text((left, 3), _label(name, episode, number * stride), colour, font)
    return frames


def _label(name: str, episode: Episode, step: int) -> str:
    step = min(step, len(episode.actions))
    when = "ended at step" if step == len(episode.actions) else "step"
    return f"{name}: {when} {step:,}, return {episode.rewards[:step].sum():.1f}"


def _webp(frames: Sequence[Image.Image], durations_ms: list[int]) -> str:
    """Lossless, which is smallest for flat drawings, unless the pictures are too rich for that."""
    rest = {"save_all": True, "append_images": frames[1:], "duration": durations_ms, "kmin": 0, "kmax": 0}
    for lossless in (True, False):
        frames[0].save(buffer := io.BytesIO(), "webp", lossless=lossless, quality=30, method=1, **rest)
        if buffer.tell() <= _MAX_LOSSLESS_BYTES:
            break
    return data_url(buffer.getvalue(), "webp")
