from .bridge import Bridge as Bridge
from .keys import make_keys as make_keys
from .messages import Status as Status
from .publisher import Publisher as Publisher
from .subscriber import AsyncSubscriber as AsyncSubscriber
from .subscriber import Frame as Frame
from .subscriber import Splats as Splats
from .subscriber import Subscriber as Subscriber
