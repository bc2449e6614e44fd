"""Noise and sampling from a cryptographic generator."""

import math
import os
from typing import Self

import numpy as np
from cryptography.hazmat.primitives.ciphers import Cipher, algorithms, modes

from fedquilt.shared_models.networks.rows import Draws

BLOCK = 2**15  # numbers at a time, so that the work stays in the cache
_ZEROS = memoryview(bytes(8 * BLOCK))


class Secure:
    """AES-256 in counter mode. Each release gets its own, since noise that repeats can be cancelled."""

    def __init__(self, key: bytes) -> None:
        self._stream = Cipher(algorithms.AES(key), modes.CTR(bytes(16))).encryptor()

    @classmethod
    def fresh(cls) -> Self:
        return cls(os.urandom(32))

    def uniform(self, count: int) -> np.ndarray:
        """Float64 on a grid of 2**52 points inside (0, 1)."""
        buffer = np.empty(count + 2, dtype="<u8")  # the cipher asks for room for one more block
        self._stream.update_into(
            _ZEROS[: 8 * count] if count <= BLOCK else bytes(8 * count), buffer.view(np.uint8).data
        )
        bits = np.right_shift(buffer[:count], 12, out=buffer[:count])
        numbers = np.bitwise_or(bits, 0x3FF0000000000000, out=bits).view(np.float64)  # in [1, 2)
        return np.subtract(numbers, 1 - 2.0**-53, out=numbers)

    def noised(self, values: np.ndarray, deviation: float) -> np.ndarray:
        """Add Gaussian noise in float64, and round the sum to float32.

        The gaps between the floats that a sampler can reach would betray the true value (Mironov, 2012).
        Rounding to a grid that is far coarser than those gaps closes them.
        """
        flat, noised = values.reshape(-1), np.empty(values.size, dtype=np.float32)
        for start in range(0, values.size, BLOCK):
            part = flat[start : start + BLOCK]
            noise = _gaussian(self.uniform(len(part) + len(part) % 2), deviation)
            np.add(noise[: len(part)], part, out=noised[start : start + BLOCK])
        return noised.reshape(values.shape)

    def draws(self) -> Draws:
        """Dropout's randomness. Were it known, adding one patient would shift every later patient's masks."""
        return Draws(np.random.default_rng(int.from_bytes(self._stream.update(bytes(32)))))


def _gaussian(uniform: np.ndarray, deviation: float) -> np.ndarray:
    """Box and Muller's transform, in place. One tangent, of half the angle, gives its sine and cosine."""
    radius, tangent = uniform.reshape(2, -1)
    np.sqrt(np.multiply(np.log(radius, out=radius), -2 * deviation**2, out=radius), out=radius)
    np.tan(np.multiply(tangent, math.pi, out=tangent), out=tangent)
    doubled = 2 * radius / (1 + tangent * tangent)  # the radius, times one more than the cosine
    tangent *= doubled
    np.subtract(doubled, radius, out=radius)
    return uniform
