"""Joining overlapping patches into one volume."""

from collections.abc import Iterator, Sequence

import numpy as np

from petac_imaging.volume import Array


def fuse(patches: Iterator[Array], starts: Sequence[Sequence[int]]) -> Array:
    """The weighted mean of patches of shape (channel, z, y, x), which arrive in the order of `product(*starts)`.

    A patch counts most at its centre, where the network saw most context. The weights are separable, so patches are
    joined into rows, rows into slabs and slabs into the volume, and no volume of weights is needed. Each join is a
    running mean, which leaves a value untouched, to the last bit, where the patches agree on it.
    """
    if not starts:
        return next(patches)
    piece = fuse(patches, starts[1:])
    if len(starts[0]) == 1:
        return piece
    axis = piece.ndim - len(starts)
    size = piece.shape[axis]
    window = np.sin(np.pi * (np.arange(size) + 0.5) / size) ** 2
    weight = np.zeros(starts[0][-1] + size)
    fused = np.empty((*piece.shape[:axis], len(weight), *piece.shape[axis + 1 :]), np.float32)
    filled = 0
    for start in starts[0]:
        new = np.moveaxis(fuse(patches, starts[1:]) if filled else piece, axis, -1)
        old = np.moveaxis(fused, axis, -1)[..., start : start + size]
        weight[start : start + size] += window
        shared = filled - start
        share = (window / weight[start : start + size])[:shared].astype(np.float32)
        old[..., :shared] += share * (new[..., :shared] - old[..., :shared])
        old[..., shared:] = new[..., shared:]
        filled = start + size
    return fused
