from .camera import Camera as Camera
from .camera import angles_from_rotation as angles_from_rotation
from .camera import rotation_from_angles as rotation_from_angles
from .splats import Splats as Splats
