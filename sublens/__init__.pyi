from sublens.api import (
    LensedModel,
    Session,
    SublensError,
    Turn,
    ablate,
    load,
    load_session,
    steer,
    summarise,
    swap,
    wrap,
)

__version__: str
__all__ = [
    "LensedModel",
    "Session",
    "SublensError",
    "Turn",
    "ablate",
    "load",
    "load_session",
    "steer",
    "summarise",
    "swap",
    "wrap",
]
