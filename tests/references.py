"""Independent remappers to check ours against: plain numpy through `Camera`, and FFmpeg's v360 filter."""

from fractions import Fraction

import av
import numpy as np
from hypothesis import strategies as st

# Yaw, pitch and roll, often aimed at the seam or a pole.
angles = st.tuples(
    st.floats(-180, 180) | st.just(180.0), st.floats(-90, 90) | st.sampled_from([-90.0, 90.0]), st.floats(-180, 180)
)


def painted(rays):  # [..., 3] -> [..., 3]
    """A smooth colour for every direction, with no symmetry: what any projection of it must show is known."""
    return 127.5 + 120 * np.sin(rays @ np.array([[5.0, -2, 3], [1, 6, -4], [-3, 2, 5]]) + np.array([0.3, 1.1, 2.3]))


def catmull_rom(erp, positions):  # [..., 2] -> [..., C]
    """Exact cubic interpolation of a panorama, continued past its seam and over its poles."""
    over = np.roll(erp, erp.shape[1] // 2, axis=1)
    padded = np.pad(np.vstack([over[1::-1], erp, over[:-3:-1]]), ((0, 0), (2, 2), (0, 0)), "wrap")
    first, t = np.divmod(positions + 0.5, 1)
    weights = [
        t * (t * (2 - t) - 1) / 2,
        t * t * (3 * t - 5) / 2 + 1,
        t * (t * (4 - 3 * t) + 1) / 2,
        t * t * (t - 1) / 2,
    ]
    x, y = np.moveaxis(first.astype(int), -1, 0)
    return sum(padded[y + j, x + i] * weights[i][..., :1] * weights[j][..., 1:] for i in range(4) for j in range(4))


def painted_image(camera):
    return painted(camera.rays()).round().astype(np.uint8)


class V360:
    """The filter, set up to show a panorama as a camera with these yaw, pitch and roll would see it."""

    def __init__(self, frame, camera, angles, interpolation):
        lens = "e" if camera.is_panoramic else f"flat:h_fov={camera.fov_x}:v_fov={camera.fov_y}"
        yaw, pitch, roll = angles
        options = f"input=e:output={lens}:w={camera.width}:h={camera.height}:yaw={yaw}:pitch={pitch}:roll={roll}"
        self.graph = av.filter.Graph()
        self.graph.link_nodes(
            self.graph.add_buffer(width=frame.width, height=frame.height, format=frame.format, time_base=Fraction(1)),
            self.graph.add("v360", f"{options}:interp={interpolation}"),
            self.graph.add("buffersink"),
        ).configure()

    @staticmethod
    def planar(erp):
        return av.VideoFrame.from_ndarray(erp, "rgb24").reformat(format="gbrp")

    def __call__(self, frame):
        self.graph.push(frame)
        return self.graph.pull()
