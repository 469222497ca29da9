"""Which keys and gamepad controls mean which action."""

import math
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
from gymnasium import spaces

from sb3_adversarial.core.spaces import value_range

#: The name under which the action for no key at all is given.
NO_KEY = "none"
COMMANDS = {
    "start": ("return", "button7"),
    "discard": ("backspace", "back"),
    "finish": ("tab",),
    "slower": (",",),
    "faster": (".",),
    "quit": ("escape",),
}
_LEFT = ("left", "axis0_neg", "hat_left")
_RIGHT = ("right", "axis0_pos", "hat_right")
_UP = ("up", "axis1_neg", "hat_up")
_DOWN = ("down", "axis1_pos", "hat_down")
#: For each number in an action: the controls that lower it, and those that raise it.
_PAIRS = (
    (_LEFT, _RIGHT),
    (_DOWN, _UP),
    (("a", "button2"), ("d", "button1")),
    (("s", "button0"), ("w", "button3")),
    (("j",), ("l",)),
    (("k",), ("i",)),
    (("n", "button4"), ("m", "button5")),
)
#: For the actions of a Discrete space from the second on.
_CHOICES = (_LEFT, _UP, _RIGHT, _DOWN, ("space", "button0"))


def default_keys(space: Any, own: Mapping[tuple, object]) -> dict[str, object]:
    """:param own: What the environment's ``get_keys_to_action`` gives, as in Atari."""
    named = {tuple(chr(key) if isinstance(key, int) else key for key in keys if key): x for keys, x in own.items()}
    if named and all(key.isascii() for keys in named for key in keys):  # Some still have the arrows' codes of SDL 1.
        return {"+".join(key.strip() or "space" for key in keys) or NO_KEY: action for keys, action in named.items()}
    low, high = (np.broadcast_to(bound, space.shape).astype(float) for bound in value_range(space))
    if isinstance(space, spaces.Discrete) and 3 < space.n <= 10:
        actions = range(int(low), int(high) + 1)
        chosen = {name: action for names, action in zip(_CHOICES, actions[1:], strict=False) for name in names}
        return {NO_KEY: actions[0], **chosen, **{str(digit): action for digit, action in enumerate(actions)}}
    if low.size > len(_PAIRS) or (not isinstance(space, spaces.Box) and (high - low > 2).any()):
        raise ValueError(f"{space} has too many actions for the default keys. Set your own, as in --key left=ACTION.")
    idle = np.clip(0, low, high) if isinstance(space, spaces.Box) else (low + high) // 2
    ends = np.where(np.isfinite(low), low, idle - 1), np.where(np.isfinite(high), high, idle + 1)
    keys: dict[str, object] = {NO_KEY: idle}
    for index, pair in zip(np.ndindex(space.shape), _PAIRS, strict=False):
        for names, end in zip(pair, ends, strict=True):
            action = np.array(idle)
            action[index] = end[index]
            keys |= dict.fromkeys(names, action) if idle.size == 1 or end[index] != idle[index] else {}
    return keys


class Controls:
    """:param keys: An action or a command for each control, or for several joined by "+".
    :param known_name: Gives a control's name as events spell it.
    """

    def __init__(self, space: Any, keys: Mapping[str, object], known_name: Callable[[str], str]):
        self._space = space
        #: The command of each control that has one.
        self.commands: dict[str, str] = {}
        self._actions: dict[tuple[str, ...], np.ndarray] = {}
        for text, meaning in keys.items():
            names = [name.strip().lower() for name in str(text).split("+")]
            chord = () if names == [NO_KEY] else tuple(map(known_name, names))
            if not (isinstance(meaning, str) and meaning in COMMANDS):
                self._actions[chord] = self._checked(text, meaning)
            elif len(chord) == 1:
                self.commands[chord[0]] = meaning
            else:
                raise ValueError(f"The command {meaning!r} takes one key, not {text!r}.")
        taken = {*self.commands, *(name for chord in self._actions for name in chord)}
        taken |= {"back"} if "button6" in taken else set()  # They are one button on a pad that SDL knows.
        self.commands |= {name: command for command, names in COMMANDS.items() for name in names if name not in taken}
        if not {"start", "discard"} <= set(self.commands.values()):
            raise ValueError("No key is left to start or to discard an episode. Set one, as in --key f1=start.")
        self._idle = self._actions.pop(()) if () in self._actions else self._unbound_action()

    def action(self, held: Mapping[str, float]) -> np.ndarray:
        """:param held: How far each control is pressed, from 0 to 1, with the latest last."""
        order = list(held)
        space = self._space
        active = [chord for chord in self._actions if all(name in held for name in chord)]
        active = [chord for chord in active if not any(set(chord) < set(other) for other in active)]
        action = self._idle.astype(float)
        for chord in sorted(active, key=lambda chord: max(map(order.index, chord))):
            target = self._actions[chord]
            depth = min(held[name] for name in chord)
            if isinstance(space, spaces.Box):
                action = action + depth * (target.astype(float) - self._idle)
            elif depth >= 0.5:
                action = np.where((target != self._idle) | (target == self._idle).all(), target, action)
        return np.clip(action, *value_range(space)).astype(space.dtype)

    def is_action_key(self, name: str) -> bool:
        return any(name in chord for chord in self._actions)

    def __str__(self) -> str:
        rows = {f"action {self._idle}": ["no key"]}
        for chord, action in self._actions.items():
            rows.setdefault(f"action {action}", []).append("+".join(chord))
        for name, command in self.commands.items():
            rows.setdefault(command, []).append(name)
        return "\n".join(f"{meaning}: {' or '.join(names)}" for meaning, names in rows.items())

    def _checked(self, key: str, value: object) -> np.ndarray:
        space = self._space
        low, high = value_range(space)
        try:
            exact = np.asarray(value, float).reshape(space.shape)
        except (TypeError, ValueError):
            exact = np.full(space.shape, math.nan)
        is_real = space.dtype.kind == "f"
        action = exact.astype(space.dtype) if is_real else exact
        if not (np.isfinite(action) & (low <= action) & (action <= high)).all() or (not is_real and (exact % 1).any()):
            raise ValueError(
                f"The key {key!r} is set to {value!r}, which is neither an action in {space} nor one of the commands "
                f"{', '.join(COMMANDS)}."
            )
        return action.astype(space.dtype)

    def _unbound_action(self) -> np.ndarray:
        """Of a Discrete space, the first that has no key. Otherwise the nearest to zero."""
        space = self._space
        low, high = value_range(space)
        if isinstance(space, spaces.Discrete):
            free = set(range(low, high + 1)) - {int(action) for action in self._actions.values()}
            return np.array(min(free, default=low), space.dtype)
        return np.clip(np.zeros(space.shape), low, high).astype(space.dtype)
