"""Noise and sampling from a cryptographic generator."""

import math
import os
from typing import Self

import numpy as np
import torch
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
            noise = self.uniform(len(part) + len(part) % 2)
            radius, angle = torch.from_numpy(noise).chunk(2)  # Box and Muller, in place
            np.sqrt(radius.log_().mul_(-2 * deviation**2).numpy(), out=noise[: len(radius)])
            cosine = angle.mul_(2 * math.pi).cos()
            angle.sin_().mul_(radius)
            radius.mul_(cosine)
            np.add(noise[: len(part)], part, out=noised[start : start + BLOCK])
        return noised.reshape(values.shape)

    def draws(self) -> Draws:
        """Dropout's randomness. Were it known, adding one patient would shift every later patient's masks."""
        return Draws(np.random.default_rng(int.from_bytes(self._stream.update(bytes(32)))))
