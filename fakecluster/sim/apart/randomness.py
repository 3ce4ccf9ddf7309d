"""Each process's own state of the global generators of `random`, NumPy and PyTorch.

A part without a seed is the driver's, which keeps the state that it finds.
"""

from __future__ import annotations

import _random
import ctypes
import random
from typing import Any

from fakecluster.sim.apart.switch import Setting

_GENERATOR = random._inst
# `getstate` makes 625 integers, which at every switch would take a tenth of a short task's time.
_STATE_BYTES = _random.Random.__basicsize__ - object.__basicsize__
_STATE = memoryview(
    (ctypes.c_char * _STATE_BYTES).from_address(id(_GENERATOR) + object.__basicsize__)
).cast("B")
_NUMPY_STATE_BYTES = 625 * 4  # the words of a Mersenne Twister, and its position in them


class OwnRandom:
    def __init__(self, seed: int | None = None) -> None:
        self._seed = seed
        self._state = b""
        self._spare_normal: float | None = None

    def enter(self) -> None:
        if self._state:
            _STATE[:] = self._state
            _GENERATOR.gauss_next = self._spare_normal  # type: ignore[attr-defined]
        else:
            _GENERATOR.seed(self._seed)

    def leave(self) -> None:
        self._state = _STATE.tobytes()
        self._spare_normal = _GENERATOR.gauss_next  # type: ignore[attr-defined]


class OwnNumpyRandom:
    """Exchanges the bit generator. Reading the whole state is slow, so it is done after a draw."""

    def __init__(self, module: Any, seed: int | None = None) -> None:
        self._module = module
        self._generator = None if seed is None else module.MT19937(seed)
        self._words = b""
        # NumPy draws normal numbers in pairs, and forgets the second with its generator.
        self._state_with_spare: dict[str, Any] | None = None

    def enter(self) -> None:
        self._module.set_bit_generator(self._generator)
        if self._state_with_spare:
            self._module.set_state(self._state_with_spare)

    def leave(self) -> None:
        generator = self._generator = self._module.get_bit_generator()
        words = b""
        if type(generator) is self._module.MT19937:
            words = ctypes.string_at(generator.ctypes.state_address, _NUMPY_STATE_BYTES)
        if self._state_with_spare or not words or words != self._words:
            state = self._module.get_state(legacy=False)
            self._words, self._state_with_spare = words, state if state["has_gauss"] else None


def own_torch_random(torch: Any, seed: int | None = None) -> Setting:
    state = None if seed is None else torch.Generator().manual_seed(seed).get_state()
    return Setting(torch.default_generator.get_state, torch.default_generator.set_state, state)
