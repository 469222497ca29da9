"""The pygame window in which a person plays: frames out, keys and gamepads in."""

import os
import re
from typing import Any

import numpy as np

from sb3_adversarial.core.extras import import_extra

#: Stands among the pressed controls for the window's close button.
CLOSED = "window closed"
_GAMEPAD = re.compile(r"back|button\d+|axis\d+_(neg|pos)|hat_(left|right|up|down)")
#: The names of SDL's standard controller buttons, in its order. The numbers are those of an Xbox pad.
_STANDARD_BUTTONS = (
    *("button0", "button1", "button2", "button3", "button6 back", "button10", "button7", "button8", "button9"),
    *("button4", "button5", "hat_up", "hat_down", "hat_left", "hat_right"),
)
_DEAD_ZONE = 0.15
_LEAST_WIDTH = 600
_STATUS_HEIGHT = 28


class Window:
    def __init__(self) -> None:
        self._pygame = pygame = import_extra("pygame", "human", "Recording by hand")
        try:
            pygame.display.init()
            # With no screen, SDL falls back on one that nobody can see.
            has_screen = pygame.display.get_driver() not in ("dummy", "offscreen") or "SDL_VIDEODRIVER" in os.environ
        except pygame.error:
            has_screen = False
        if not has_screen:
            raise OSError("Recording by hand needs a screen, and none was found. Over SSH, connect with ssh -X.")
        pygame.joystick.init()
        self._controllers = import_extra("pygame._sdl2.controller", "human", "Recording by hand")
        self._controllers.init()
        pygame.font.init()
        pygame.display.set_caption("sb3-adversarial")
        self._font = pygame.font.Font(None, 22)
        self._clock = pygame.time.Clock()
        self._screen: Any = None
        self._gamepads: list[object] = []  # One sends events only while it is open.
        #: The pads whose layout SDL knows. Their raw button numbers differ from make to make, and are ignored.
        self._mapped: set[int] = set()
        self._held: dict[str, float] = {}

    def known_name(self, name: str) -> str:
        if _GAMEPAD.fullmatch(name):
            return name
        try:
            return self._key_name(self._pygame.key.key_code({"enter": "return", "esc": "escape"}.get(name, name)))
        except ValueError:
            raise ValueError(
                f"Unknown key {name!r}. Keys have pygame's names, such as a, left, space and 'left shift'; a gamepad "
                "has button0, axis0_neg, axis0_pos, hat_left and so on."
            ) from None

    def show(self, frame: np.ndarray, status: str, frames_per_second: float) -> None:
        """Draw an RGB frame, as large as the window allows, and wait until the next is due."""
        pygame = self._pygame
        height, width = frame.shape[:2]
        if self._screen is None:
            zoom = max(_LEAST_WIDTH / max(width, height), 1)
            size = max(round(width * zoom), _LEAST_WIDTH), round(height * zoom) + _STATUS_HEIGHT
            self._screen = pygame.display.set_mode(size, pygame.RESIZABLE)
        room = self._screen.get_rect()
        room.height = max(room.height - _STATUS_HEIGHT, 1)
        picture = pygame.surfarray.make_surface(frame.swapaxes(0, 1))
        place = picture.get_rect().fit(room)
        self._screen.fill("black")
        self._screen.blit(pygame.transform.scale(picture, place.size), place)
        self._screen.blit(self._font.render(status, True, "white"), (8, room.bottom + 7))
        pygame.display.flip()
        self._clock.tick(frames_per_second)

    def read(self) -> tuple[list[str], dict[str, float]]:
        """The controls that went down since the last call, and how far each is held. A brief tap counts as held."""
        pressed = []
        taps = {}
        for event in self._pygame.event.get():
            for name, depth in self._changes(event).items():
                if depth >= 0.5 > self._held.get(name, 0):
                    pressed.append(name)
                    self._held.pop(name, None)
                    taps[name] = depth
                self._held[name] = depth
        return pressed, {name: depth or taps[name] for name, depth in self._held.items() if depth or name in taps}

    def close(self) -> None:
        self._controllers.quit()
        self._pygame.joystick.quit()
        self._pygame.display.quit()

    def _changes(self, event: Any) -> dict[str, float]:
        pygame = self._pygame
        kind = event.type
        if kind in (pygame.KEYDOWN, pygame.KEYUP):
            return {self._key_name(event.key): float(kind == pygame.KEYDOWN)}
        if kind in (pygame.CONTROLLERBUTTONDOWN, pygame.CONTROLLERBUTTONUP) and event.button < len(_STANDARD_BUTTONS):
            return dict.fromkeys(_STANDARD_BUTTONS[event.button].split(), float(kind == pygame.CONTROLLERBUTTONDOWN))
        is_raw = getattr(event, "instance_id", None) not in self._mapped
        if kind in (pygame.JOYBUTTONDOWN, pygame.JOYBUTTONUP) and is_raw:
            return {f"button{event.button}": float(kind == pygame.JOYBUTTONDOWN)}
        if kind == pygame.JOYAXISMOTION:
            depth = max(abs(event.value) - _DEAD_ZONE, 0) / (1 - _DEAD_ZONE)
            return {
                f"axis{event.axis}_neg": depth * (event.value < 0),
                f"axis{event.axis}_pos": depth * (event.value > 0),
            }
        if kind == pygame.JOYHATMOTION and is_raw:
            x, y = event.value
            return {"hat_left": x < 0, "hat_right": x > 0, "hat_up": y > 0, "hat_down": y < 0}
        if kind == pygame.JOYDEVICEADDED:
            self._gamepads.append(joystick := pygame.joystick.Joystick(event.device_index))
            if self._controllers.is_controller(event.device_index):
                self._gamepads.append(self._controllers.Controller(event.device_index))
                self._mapped.add(joystick.get_instance_id())
        if kind == pygame.JOYDEVICEREMOVED:
            return dict.fromkeys(filter(_GAMEPAD.fullmatch, self._held), 0)
        return {CLOSED: 1} if kind == pygame.QUIT else {}

    def _key_name(self, code: int) -> str:
        return str(self._pygame.key.name(code, use_compat=False)).lower()
