"""The paper's ant and its disabled twin, derived from the model that Gymnasium ships."""

from importlib.resources import files
from typing import Any
from xml.etree import ElementTree

import numpy as np
from gymnasium import spaces

from sb3_adversarial.envs.generated_model import GeneratedModelEnv

_DISABLED_LEGS = ("3", "4")


def _halve(element: ElementTree.Element, attribute: str) -> None:
    element.set(attribute, " ".join(str(float(value) / 2) for value in element.attrib[attribute].split()))


def _model_xml(disabled: bool) -> str:
    model = ElementTree.fromstring(files("gymnasium").joinpath("envs/mujoco/assets/ant.xml").read_text())
    for geom in model.iterfind("default/geom"):
        geom.set("friction", "1.5 0.5 0.5")
    for motor in model.iter("motor"):
        motor.set("gear", "1" if disabled and motor.attrib["joint"].endswith(_DISABLED_LEGS) else "30")
    for leg in _DISABLED_LEGS if disabled else ():
        (thigh,) = model.iterfind(f".//body[@name='aux_{leg}']")
        (shin,) = thigh.iterfind("body")
        _halve(shin, "pos")
        for geom in thigh.iter("geom"):
            _halve(geom, "fromto")
    return ElementTree.tostring(model, encoding="unicode")


class AntEnv(GeneratedModelEnv):
    """Run along x. Observes positions without x and y (13), velocities (14) and clipped contact forces (84).

    :param disabled: Shorten and weaken the two legs on the −y side.
    """

    def __init__(self, disabled: bool, **kwargs: object):
        super().__init__(_model_xml(disabled), spaces.Box(-np.inf, np.inf, (111,), np.float64), **kwargs)

    def step(self, action: np.ndarray) -> tuple[np.ndarray, Any, bool, bool, dict]:
        speed = self.data.qvel[0]
        self.do_simulation(action, self.frame_skip)
        obs = self._observe()
        contacts = obs[27:]
        torso_height = obs[0]
        reward = speed - 0.01 * np.dot(action, action) - 0.0005 * np.dot(contacts, contacts) - (torso_height < 0.2)
        if self.render_mode == "human":
            self.render()
        return obs, float(reward), False, False, {}

    def reset_model(self) -> np.ndarray:
        self.set_state(
            self.init_qpos + self.np_random.uniform(-0.1, 0.1, size=self.model.nq),
            self.init_qvel + 0.1 * self.np_random.standard_normal(self.model.nv),
        )
        return self._observe()

    def _observe(self) -> np.ndarray:
        return np.concatenate([self.data.qpos[2:], self.data.qvel, self.data.cfrc_ext.ravel().clip(-1, 1)])
