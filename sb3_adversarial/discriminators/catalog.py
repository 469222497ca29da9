"""The discriminators by name, and the options that each takes."""

import inspect
from collections.abc import Mapping

from sb3_adversarial.core import options
from sb3_adversarial.core.options import Kwargs
from sb3_adversarial.discriminators.airl import AIRL
from sb3_adversarial.discriminators.amp import AMP
from sb3_adversarial.discriminators.base import Discriminator
from sb3_adversarial.discriminators.fairl import FAIRL
from sb3_adversarial.discriminators.gail import GAIL
from sb3_adversarial.discriminators.gan_gcl import GANGCL
from sb3_adversarial.discriminators.pugail import PUGAIL
from sb3_adversarial.discriminators.vail import VAIL
from sb3_adversarial.discriminators.wasserstein import Wasserstein

BUILT_IN: dict[str, type[Discriminator]] = {
    **{kind.__name__.upper(): kind for kind in (AIRL, GAIL, AMP, FAIRL, PUGAIL, VAIL, Wasserstein)},
    "GAN-GCL": GANGCL,
}
#: The options that may be given as an import path.
IMPORTABLE = {"features", "features_extractor_class"}


def resolve_class(discriminator: str | type[Discriminator]) -> type[Discriminator]:
    if isinstance(discriminator, str) and "." not in discriminator:
        options.require_known("discriminator", [discriminator.upper()], BUILT_IN)
        return BUILT_IN[discriminator.upper()]
    found = options.imported("discriminator", discriminator)
    if not (isinstance(found, type) and issubclass(found, Discriminator)):
        raise ValueError(f"discriminator must be a name such as 'AIRL' or a Discriminator subclass, not {found!r}.")
    return found


def resolve_kwargs(kind: type, kwargs: Mapping[str, object] | None) -> Kwargs:
    if not isinstance(kwargs, Mapping | None):
        raise ValueError(f"discriminator_kwargs must be a dict, not {kwargs!r}.")
    options.require_known("discriminator_kwargs option", kwargs or {}, option_defaults(kind))
    return {key: options.imported(key, value) if key in IMPORTABLE else value for key, value in (kwargs or {}).items()}


def option_defaults(kind: type, instead: Mapping[type, Kwargs] | None = None) -> Kwargs:
    """The default of each name that ``discriminator_kwargs`` may hold.

    :param instead: What to take as the defaults of some of its base classes.
    """
    defaults: Kwargs = {}
    for base in kind.__mro__:
        if "__init__" in vars(base):
            parameters = list(inspect.signature(vars(base)["__init__"]).parameters.values())[1:]
            own = {p.name: p.default for p in parameters if p.kind in (p.KEYWORD_ONLY, p.POSITIONAL_OR_KEYWORD)}
            defaults = own | (instead or {}).get(base, {}) | defaults
            if not any(p.kind == p.VAR_KEYWORD for p in parameters):
                break
    return {key: value for key, value in defaults.items() if key not in ("observation_space", "action_space", "gamma")}
