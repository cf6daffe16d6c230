"""The classical rows against BART's `pics`, with equal coil maps, weights and iteration counts.

    python benchmarks/bart_agreement.py SCANS

SCANS is a directory of fully sampled scans, whose middle slices are used. Their sizes must be even, since BART centres
odd ones differently. `bart` must be on the PATH.
"""

import argparse
import subprocess
import tempfile
from pathlib import Path

import numpy as np

from rcgan_jax import metrics
from rcgan_jax.evaluation.baselines import CLASSICAL_METHODS
from rcgan_jax.io.scans import find_scans, read_scan
from rcgan_jax.physics import MulticoilMRI, classical, root_sum_of_squares, to_kspace
from rcgan_jax.physics.fastmri_masks import sample_fastmri_mask
from rcgan_jax.physics.mri import SoftSense

PROTOCOLS = ("fastmri_equispaced_fraction_4", "fastmri_random_4", "fastmri_equispaced_fraction_8")
REGULARISERS = {"CG-SENSE": "Q", "L1-wavelet ESPIRiT": "W:3:0"}


def write_cfl(path: Path, array: np.ndarray) -> None:
    path.with_suffix(".hdr").write_text(f"# Dimensions\n{' '.join(map(str, array.shape))}\n")
    path.with_suffix(".cfl").write_bytes(array.astype("<c8").tobytes("F"))


def run_pics(y: np.ndarray, sense: SoftSense, regulariser: str) -> np.ndarray:
    """Return coil images (1, H, W, coils) with the measured points of `y`, as `reconstruct_coil_images` does."""
    op = MulticoilMRI(sense.mask)
    kspace = np.asarray(to_kspace(y) * sense.mask[..., None])[0, :, :, None]
    maps = np.asarray(sense.sensitivity_maps).transpose(3, 4, 0, 2, 1)  # (H, W, 1, coils, sets)
    with tempfile.TemporaryDirectory() as directory:
        write_cfl(Path(directory, "kspace"), kspace)
        write_cfl(Path(directory, "maps"), maps)
        command = ["bart", "pics", "-w1", f"-i{classical.ITERATION_COUNT}", "-R", regulariser, "kspace", "maps", "x"]
        subprocess.run(command, cwd=directory, check=True, capture_output=True)
        x = np.fromfile(Path(directory, "x.cfl"), "<c8").reshape((*maps.shape[:2], 1, -1), order="F")
    return op.project((maps[:, :, 0] * x).sum(axis=-1)[None], y)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("scans", type=Path)
    parser.add_argument("--axes", default="", help="as in rcgan-jax compare")
    args = parser.parse_args()
    differences: dict[str, list[float]] = {name: [] for name in REGULARISERS}
    for path in find_scans(args.scans, args.axes):
        scan = read_scan(path, args.axes)
        x = scan.compute_ground_truth(scan.row_count, [len(scan) // 2])[0]
        for protocol in PROTOCOLS:
            op = MulticoilMRI(sample_fastmri_mask(protocol, x.shape[2], path.name))
            y = op.apply(x)
            peak, sense = root_sum_of_squares(y).max(), classical.calibrate_sense(y, op)
            for name, regulariser in REGULARISERS.items():
                solve, set_count, _, weight = CLASSICAL_METHODS[name]
                maps = sense.replace(sensitivity_maps=sense.sensitivity_maps[:, :set_count])
                images = classical.reconstruct_coil_images(solve, y, maps, weight)
                bart_images = peak * run_pics(y / peak, maps, f"{regulariser}:{weight}")
                psnr, bart_psnr = (
                    metrics.psnr(*map(root_sum_of_squares, (x, a))).item() for a in (images, bart_images)
                )
                differences[name].append(psnr - bart_psnr)
                print(f"{path.name} {protocol} {name}: {psnr:.2f} dB, BART {bart_psnr:.2f} dB", flush=True)
    for name, values in differences.items():
        print(f"{name} minus BART, in dB: mean {np.mean(values):.3f}, from {min(values):.3f} to {max(values):.3f}")


if __name__ == "__main__":
    main()
