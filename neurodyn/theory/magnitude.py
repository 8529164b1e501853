"""Real numbers far outside the range of a float."""

import math
import sys
from dataclasses import dataclass
from decimal import MAX_EMAX, MIN_EMIN, Context, Decimal

_LARGEST_LOG = math.log(sys.float_info.max)
_WIDE = Context(prec=17, Emax=MAX_EMAX, Emin=MIN_EMIN, traps=[])


@dataclass(frozen=True)
class Magnitude:
    """The number sign * exp(log). It takes + - * / and comparisons, with floats and its own kind.

    `float(x)` is infinite past 1.8e308. `f"{x:.3g}"` works beyond that, and gives "4.92e+439".
    """

    log: float
    sign: int = 1

    @classmethod
    def of(cls, value: "float | Magnitude") -> "Magnitude":
        if isinstance(value, Magnitude):
            return value
        return cls(math.log(abs(value)), 1 if value > 0 else -1) if value else cls(-math.inf, 0)

    @property
    def log10(self) -> float:
        """Of the absolute value."""
        return self.log / math.log(10)

    def __float__(self) -> float:
        return self.sign * (math.exp(self.log) if self.log <= _LARGEST_LOG else math.inf)

    def __mul__(self, other: "float | Magnitude") -> "Magnitude":
        other = Magnitude.of(other)
        return Magnitude(self.log + other.log, self.sign * other.sign)

    def __add__(self, other: "float | Magnitude") -> "Magnitude":
        small, large = sorted((self, Magnitude.of(other)), key=lambda term: term.log)
        if small.sign == 0:
            return large
        ratio = small.log - large.log
        return large * (1 + math.exp(ratio) if small.sign == large.sign else -math.expm1(ratio))

    __rmul__, __radd__ = __mul__, __add__

    def __sub__(self, other: "float | Magnitude") -> "Magnitude":
        return self + -Magnitude.of(other)

    def __rsub__(self, other: float) -> "Magnitude":
        return -self + other

    def __neg__(self) -> "Magnitude":
        return Magnitude(self.log, -self.sign)

    def __truediv__(self, other: "float | Magnitude") -> "Magnitude":
        other = Magnitude.of(other)
        if other.sign == 0:
            raise ZeroDivisionError("division by zero")
        return self * Magnitude(-other.log, other.sign)

    def __rtruediv__(self, other: float) -> "Magnitude":
        return Magnitude.of(other) / self

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, int | float | Magnitude):
            return NotImplemented
        other = Magnitude.of(other)
        return (self.log, self.sign) == (other.log, other.sign)

    def __lt__(self, other: "float | Magnitude") -> bool:
        return (self - other).sign < 0

    def __gt__(self, other: "float | Magnitude") -> bool:
        return (self - other).sign > 0

    def __le__(self, other: "float | Magnitude") -> bool:
        return not self > other

    def __ge__(self, other: "float | Magnitude") -> bool:
        return not self < other

    def __format__(self, spec: str) -> str:
        spec = spec or ".4g"
        if self.sign == 0 or abs(self.log) < 700:
            return format(float(self), spec)
        if abs(self.log) > 1e9:  # the logarithm's own rounding reaches the leading digits
            return f"{'-' * (self.sign < 0)}10^({self.log10:{spec}})"
        return format(_WIDE.exp(Decimal(self.log)).copy_sign(Decimal(self.sign)), spec)

    def __str__(self) -> str:
        return format(self)
