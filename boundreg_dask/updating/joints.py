"""Where old lines meet, so that they still do once they are moved."""

import numpy as np
import shapely

from boundreg_dask.geometry.windows import Window

# A `point` in the layer's CRS that is the `vertex` of that number in its batch, or lies on the segment after it
JOINT = np.dtype([("feature", "i8"), ("vertex", "i8"), ("point", "f8", 2)])
_TOUCHING = 0.05  # base pixels, which allows for coordinates that were rounded or reprojected


def find_joints(pieces: np.ndarray, window: Window, may_stay: np.ndarray) -> np.ndarray:
    """Those in a window that need care. A shared vertex needs it only on the pieces that might not be moved."""
    inside = window.holds(pieces["ends"].reshape(-1, 2)[:, ::-1]).reshape(-1, 2)
    is_vertex = inside & (pieces["places"] % 1 == 0)
    return np.concatenate([_shared(pieces, is_vertex, may_stay), _t_junctions(pieces, inside & pieces["tips"])])


def _shared(pieces: np.ndarray, is_vertex: np.ndarray, wanted: np.ndarray) -> np.ndarray:
    """Of the wanted pieces' vertices, those that another feature has too."""
    which, side = np.nonzero(is_vertex)
    joints = _joints(pieces["feature"][which], pieces["places"][which, side], pieces["points"][which, side])
    _, firsts, spots = np.unique(joints["point"] @ (1, 1j), return_index=True, return_inverse=True)
    shared = np.bincount(spots, joints["feature"] != joints["feature"][firsts][spots]) > 0
    return joints[shared[spots] & wanted[which]]


def _t_junctions(pieces: np.ndarray, is_tip: np.ndarray) -> np.ndarray:
    """Where a line ends on another between its vertices: a joint on each of the two."""
    which, side = np.nonzero(is_tip)
    tips, tree = pieces["ends"][which, side], shapely.STRtree(shapely.linestrings(pieces["ends"]))
    tip, touched = tree.query(shapely.points(tips), "dwithin", _TOUCHING)
    gaps = np.linalg.norm(pieces["ends"][touched] - tips[tip, None], axis=2)
    between = ~((gaps <= _TOUCHING) & (pieces["places"][touched] % 1 == 0)).any(axis=1)
    which, side, touched = which[tip[between]], side[tip[between]], touched[between]
    points = pieces["points"][which, side]
    return np.concatenate(
        [
            _joints(pieces["feature"][which], pieces["places"][which, side], points),
            _joints(pieces["feature"][touched], pieces["places"][touched, 0], points),
        ]
    )


def _joints(features: np.ndarray, places: np.ndarray, points: np.ndarray) -> np.ndarray:
    return np.rec.fromarrays([features, places.astype(np.int64), points], JOINT, shape=features.shape)
