"""Running a network over a whole scan, patch by patch. Any function on batches will do, torch's too."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import islice, product

import numpy as np

from petac_imaging.body import TISSUE_ABOVE_HU
from petac_imaging.cores import in_order
from petac_imaging.progress import Progress, no_progress
from petac_imaging.refusal import Refusal
from petac_imaging.volume import Array, Volume
from petac_models.patching.channels import Channel
from petac_models.patching.hints import with_hints
from petac_models.patching.normalisation import Normalisation, robust_level
from petac_models.patching.tiling import Tiling, cut, fuse, widened

AIR_SHARE_OF_LEVEL = 0.1  # a patch with no voxel above this may be air
AIR_SHARE_OF_TOLERANCE = 0.5  # treating faint patches as empty may cost this share of a channel's tolerance
SILENT_SHARE_OF_LEVEL = 0.02  # in simulated scans, over nine tenths of the voxels under the skin have more

RunPatches = Callable[[Iterable[Array]], Iterator[Array]]


@dataclass(frozen=True)
class Network:
    """A compiled network. `run` maps (batch, 1, *patch) to (batch, channels, *patch), for up to `batch_size` patches.

    It is fastest when `streams` threads call it at once.
    """

    run: Callable[[Array], Array]
    batch_size: int = 1
    streams: int = 1

    def with_hints(self, hints: Sequence[float]) -> "Network":
        """Return this network with the header's hints bound, so that callers pass only the image."""
        return replace(self, run=lambda batch: self.run(with_hints(batch, hints)))


def infer(
    network: Network,
    volume: Volume,
    tiling: Tiling,
    normalisation: Normalisation,
    channels: Sequence[Channel],
    progress: Progress = no_progress,
    skip_air: bool = True,
) -> dict[str, Array]:
    """Run the network over a volume that is on the model's grid. Return each channel by name, in physical units."""
    curve = normalisation.for_scan(volume)
    faint_below = AIR_SHARE_OF_LEVEL * robust_level(volume)

    def run_patches(patches: Iterable[Array]) -> Iterator[Array]:
        return _outputs(network, tiling, map(curve, patches))

    start, shape = tiling.window(volume)
    while True:
        window, starts = cut(volume.array, start, shape), tiling.starts(shape)
        patches = [cut(window, (z, y, x), tiling.patch) for z, y, x in product(*starts)]
        known = _air_outputs(patches, faint_below, run_patches, channels) if skip_air else {}
        fused = fuse(_each_output(patches, known, run_patches, progress), starts)
        back = (-start[0], -start[1], -start[2])
        arrays = {
            channel.name: np.ascontiguousarray(cut(channel.decode(raw), back, volume.grid.shape, channel.outside))
            for channel, raw in zip(channels, fused, strict=True)
        }
        if not tiling.crop_to_body:
            return arrays
        # Fat can be as faint as the halo around the body, so only the network can tell whether the crop cut any off.
        # Only tissue with some activity counts: what a network invents in empty patches would grow with the window.
        active = volume.array > SILENT_SHARE_OF_LEVEL * robust_level(volume)
        wider = widened(start, shape, active & (arrays["sct"] > TISSUE_ABOVE_HU), volume.grid)
        if wider == (start, shape):
            return arrays
        start, shape = wider


def _each_output(
    patches: Sequence[Array], known: dict[int, Array], run_patches: RunPatches, progress: Progress
) -> Iterator[Array]:
    computed = run_patches(patch for index, patch in enumerate(patches) if index not in known)
    progress("network", 0, len(patches))
    for index in range(len(patches)):
        output = known[index] if index in known else next(computed)
        progress("network", index + 1, len(patches))
        yield output


def _outputs(network: Network, tiling: Tiling, patches: Iterator[Array]) -> Iterator[Array]:
    """Yield the network's output for each patch, with shape (channel, z, y, x)."""

    def passes() -> Iterator[Array]:
        while some := list(islice(patches, network.batch_size)):
            batch = np.stack(some).reshape(len(some), 1, *tiling.network_patch)
            yield batch
            if tiling.mirror:
                yield np.ascontiguousarray(batch[..., ::-1])

    outputs = in_order(network.run, passes(), network.streams)
    for output in outputs:
        if tiling.mirror:
            output = output + next(outputs)[..., ::-1]
            output /= 2
        # Decoding clips, which would turn an infinite value into a plausible one.
        if not np.isfinite(output).all():
            raise Refusal("implausible_result", "The network gave values that are not finite. Choose another model.")
        yield from output.reshape(len(output), -1, *tiling.patch)


def _air_outputs(
    patches: Sequence[Array], faint_below: float, run_patches: RunPatches, channels: Sequence[Channel]
) -> dict[int, Array]:
    """Return the outputs, by patch index, that need not be computed one by one.

    Patches without any activity share one output. Faint ones share it too, but only if the network shows on this scan
    that it cannot tell them from empty ones: the one with the brightest voxel and the one with most activity are tried.
    """
    peaks = {index: max(patch.max(), -patch.min()) for index, patch in enumerate(patches)}
    empty = [index for index, peak in peaks.items() if peak == 0]
    faint = [index for index, peak in peaks.items() if 0 < peak < faint_below]
    tried = {max(faint, key=peaks.__getitem__), max(faint, key=lambda i: patches[i].sum())} if faint else set()
    if len(empty) + len(faint) <= 1 + len(tried):
        return {}
    nothing, *trials = run_patches([np.zeros_like(patches[0]), *(patches[index] for index in tried)])
    alike = all(
        channel.error(channel.decode(raw), channel.decode(expected)) <= AIR_SHARE_OF_TOLERANCE * channel.tolerance
        for trial in trials
        for channel, raw, expected in zip(channels, nothing, trial, strict=True)
    )
    return dict.fromkeys(empty + faint if alike else empty, nothing) | dict(zip(tried, trials, strict=True))
