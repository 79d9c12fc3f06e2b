from sublens.api.batches import summarise as summarise
from sublens.api.edits import ablate as ablate
from sublens.api.edits import steer as steer
from sublens.api.edits import swap as swap
from sublens.api.model import LensedModel as LensedModel
from sublens.api.model import load as load
from sublens.api.model import wrap as wrap
from sublens.api.session import Session as Session
from sublens.api.session import load_session as load_session
from sublens.api.turn import Turn as Turn
from sublens.errors import SublensError as SublensError

__version__: str
