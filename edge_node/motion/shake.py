"""The camera's own movement between two frames: a shift, a turn and a zoom."""

import numpy as np

from common.runtime.compiled import Plane, kernel

_TILE = 10  # blocks a side
_STEADY_PX = 0.08


class GlobalMotionEstimator:
    """An estimator of the movement that most of the picture shares."""

    def __init__(self, rows: int, columns: int) -> None:
        tiles = (rows // _TILE) * (columns // _TILE)
        self._places = np.zeros(tiles, np.complex128)
        self._moves = np.zeros(tiles, np.complex128)
        self._scratch = np.zeros(tiles)
        self.flow = np.zeros((2, rows, columns), np.float32)
        """The camera's share of the flow. It holds only when `find` has returned true."""

    def find(self, picture: Plane, flow: Plane, faintest_edge: float) -> bool:
        """Whether the camera moved. `picture` has one pixel for each vector of `flow`."""
        count = _tile_moves(picture, flow, faintest_edge, self._places, self._moves)
        # With little texture, what there is may well be a person before a blank wall.
        if count < max(self._moves.size // 4, 4):
            return False
        return _fit(self._places[:count], self._moves[:count], self._scratch[:count], self.flow)


@kernel
def _tile_moves(
    picture: Plane, flow: Plane, faintest_edge: float, places: np.ndarray, moves: np.ndarray
) -> int:
    """List the textured tiles, each with the mean flow of its edges, as complex numbers."""
    rows, columns = picture.shape
    count = 0
    for top in range(0, rows - _TILE + 1, _TILE):
        for left in range(0, columns - _TILE + 1, _TILE):
            across = down = u = v = np.float32(1e-6)
            for y in range(top + 1, top + _TILE - 1, 2):
                for x in range(left + 1, left + _TILE - 1, 2):
                    edge_x = (picture[y, x + 1] - picture[y, x - 1]) ** 2
                    edge_y = (picture[y + 1, x] - picture[y - 1, x]) ** 2
                    across += edge_x
                    down += edge_y
                    u += edge_x * flow[0, y, x]
                    v += edge_y * flow[1, y, x]
            if across + down > (_TILE // 2 - 1) ** 2 * faintest_edge**2:
                places[count] = complex(left + _TILE / 2, top + _TILE / 2)
                moves[count] = complex(u / across, v / down)
                count += 1
    return count


@kernel
def _median(values: np.ndarray) -> float:
    """By Shell's sort, since `np.median` takes seconds to compile."""
    ordered, count = values.copy(), len(values)
    gap = count
    while gap > 1:
        gap = gap // 3 + 1 if gap > 2 else 1
        for n in range(gap, count):
            value, place = ordered[n], n
            while place >= gap and ordered[place - gap] > value:
                ordered[place] = ordered[place - gap]
                place -= gap
            ordered[place] = value
    return float(ordered[(count - 1) // 2] + ordered[count // 2]) / 2


@kernel
def _fit(places: np.ndarray, moves: np.ndarray, errors: np.ndarray, flow: Plane) -> bool:
    """Fit move = shift + turn × place to the tiles that agree, and write it out as a flow."""
    count = moves.size
    steady = 0
    for n in range(count):
        steady += abs(moves[n]) < _STEADY_PX
    # However large a crowd or a train, some of the picture stands still if the camera does.
    if steady > count // 4:
        return False
    for n in range(count):
        errors[n] = moves[n].real
    across = _median(errors)
    for n in range(count):
        errors[n] = moves[n].imag
    shift, turn = complex(across, _median(errors)), 0j
    for _ in range(5):
        for n in range(count):
            errors[n] = abs(moves[n] - shift - turn * places[n])
        scale = 1.5 * _median(errors) + 0.02
        total, place, move, spread, product = 0.0, 0j, 0j, 0.0, 0j
        for n in range(count):
            weight = 1 / (1 + (errors[n] / scale) ** 2) ** 2
            total += weight
            place += weight * places[n]
            move += weight * moves[n]
            spread += weight * abs(places[n]) ** 2
            product += weight * moves[n] * places[n].conjugate()
        turn = (product - move * place.conjugate() / total) / (spread - abs(place) ** 2 / total + 1)
        shift = (move - turn * place) / total
    furthest = 0.0
    for n in range(count):
        furthest = max(furthest, abs(shift + turn * places[n]))
    if furthest < 2 * _STEADY_PX:
        return False
    cosine, sine = np.float32(turn.real), np.float32(turn.imag)
    for y in range(flow.shape[1]):
        start = shift + turn * complex(0, y)
        start_u, start_v = np.float32(start.real), np.float32(start.imag)
        u, v = flow[0, y], flow[1, y]
        for x in range(flow.shape[2]):
            u[x], v[x] = start_u + cosine * np.float32(x), start_v + sine * np.float32(x)
    return True
