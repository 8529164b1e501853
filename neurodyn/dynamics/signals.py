"""Memory and spectrum of a signal: an array with time first, or what an encoder makes of one value."""

from numbers import Integral
from typing import Any, NamedTuple

import numpy as np
import numpy.typing as npt

from neurodyn.dynamics.lyapunov import START
from neurodyn.encoders import Encoder, Flow, encode
from neurodyn_exporters.errors import InputError
from neurodyn_exporters.ops import Array
from neurodyn_exporters.simulator import as_array, require_finite

Source = Encoder | npt.ArrayLike

PROBE = -0.41855  # the one value of which the paper takes spectra
WINDOW = np.linspace(2, 12, 1001)  # the times that reproduce the paper's information storage
CLIP_STDS = 5
SEGMENT = 128


class Spectrum(NamedTuple):
    """`power`, (frequencies, ...), adds up to 1 for each channel. It is NaN for a constant one."""

    frequencies: Array
    power: Array

    @property
    def centroid(self) -> Any:
        """Each channel's mean frequency, weighted by power."""
        return np.moveaxis(self.power, 0, -1) @ self.frequencies

    @property
    def entropy(self) -> Any:
        """Each channel's Shannon entropy, from 0 if one frequency has all the power to 1 if it is white."""
        from scipy.special import entr

        return entr(self.power).sum(axis=0) / np.log(len(self.power))


def spectrum(source: Source, *, value: float = PROBE, sample_rate: float | None = None) -> Spectrum:
    """Welch's estimate, with Hann windows of up to 128 samples and each window's mean removed.

    Args:
        source: A signal, (time, ...); or an encoder, for the first channel of its code for `value`.
        value: For a flow, this is v itself, after any scaling.
        sample_rate: By default a flow's samples per unit of time, and otherwise 1.
    """
    from scipy.signal import welch

    if isinstance(source, Flow):
        states = source.trajectory(value)
        signal = _signal(states.mean(axis=1) if source.average else states[:, 0], least=2)
    else:
        signal = _signal(_code(source, value)[:, 0] if callable(source) else source, least=2)
    if sample_rate is None:
        sample_rate = 1 / np.diff(source.times)[0] if isinstance(source, Flow) else 1.0
    if not 0 < sample_rate < np.inf:
        raise InputError(f"spectrum: sample_rate must be a finite number above 0, not {sample_rate}")
    # Subtracting the first sample makes a constant exactly 0, so that rounding does not pass for power.
    frequencies, power = welch(signal - signal[0], sample_rate, nperseg=min(len(signal), SEGMENT), axis=0)
    with np.errstate(invalid="ignore"):
        return Spectrum(frequencies, power / power.sum(axis=0))


def active_information_storage(source: Source, *, history: int = 2, bins: int = 10) -> float:
    """The mutual information, in bits, between a sample and the `history` before it; the mean over channels.

    This is the plug-in estimate from `bins` equal bins, after clipping at 5 standard deviations. It is biased
    upwards unless there are many more than bins^(history + 1) samples, or the signal is smooth.

    Args:
        source: A signal, (time, ...); a flow, for its trajectory from the scaled value 0.1, sampled every
            0.01 from t = 2 to 12; or another encoder, for its code for one value.
    """
    _require_counts(history=history, bins=bins)
    storage = []
    for channel in _channels(source, least=history + 2):
        lagged = _binned(np.lib.stride_tricks.sliding_window_view(channel, history + 1), bins)
        storage.append(_entropy(lagged[:, :-1]) + _entropy(lagged[:, -1:]) - _entropy(lagged))
    return float(np.mean(storage))


def histogram_entropy(source: Source, *, bins: int = 10) -> float:
    """The entropy, in bits, of the values that `active_information_storage` sees, whatever their order.

    Up to edge effects it bounds the storage, and a finely sampled smooth signal nearly attains it.
    """
    _require_counts(bins=bins)
    return float(np.mean([_entropy(_binned(x[:, None], bins)) for x in _channels(source, least=1)]))


def _channels(source: Source, least: int) -> Array:
    """(channels, time), clipped. Equal bins over a channel's range make any further scaling pointless."""
    if isinstance(source, Flow):
        source = source.trajectory(START, WINDOW)
    signal = _signal(_code(source, PROBE) if callable(source) else source, least)
    x = signal.reshape(len(signal), -1)
    mean, reach = x.mean(axis=0), CLIP_STDS * x.std(axis=0)
    clipped: Array = np.clip(x, mean - reach, mean + reach)
    return clipped.T


def _binned(columns: Array, bins: int) -> Array:
    low, width = columns.min(axis=0), np.ptp(columns, axis=0)
    index: Array = np.minimum(np.floor((columns - low) / np.where(width > 0, width, 1) * bins), bins - 1)
    return index


def _entropy(rows: Array) -> float:
    counts = np.unique(rows, axis=0, return_counts=True)[1]
    return float(counts @ np.log2(len(rows) / counts) / len(rows))


def _code(encoder: Encoder, value: float) -> Array:
    code = encode(encoder, np.full((1, 1), value, np.float32))
    return code.reshape(len(code), -1)


def _signal(values: Any, least: int) -> Array:
    is_double = isinstance(values, np.ndarray) and values.dtype == np.float64
    signal: Array = values if is_double else as_array(values).astype(np.float64)
    if not signal.ndim or len(signal) < least or not signal.size:
        raise InputError(f"a signal needs {least} or more steps, with time first, not shape {signal.shape}")
    require_finite(signal)
    return signal


def _require_counts(**counts: int) -> None:
    for name, count in counts.items():
        if not isinstance(count, Integral) or count < 1:
            raise InputError(f"{name} must be a whole number of at least 1, not {count!r}")
