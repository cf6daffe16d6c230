"""Store the output of fastMRI's VarNet for seeded weights, and those weights under Flax's keys.

pip install torch fastmri==0.3.0
python tests/answers/make_varnet.py
"""

from pathlib import Path

import numpy as np
import torch
from fastmri.models import VarNet

CASCADE_COUNT, WIDTH, POOLS, MAPS_WIDTH, MAPS_POOLS = 2, 3, 2, 2, 1
COIL_COUNT, HEIGHT, COLUMN_COUNT = 3, 37, 30


def convert_weights(unet):
    """Return the weights under Flax's keys, which follow the call order, unlike fastMRI's registration order."""
    decoder_blocks = [part for pair in zip(unet.up_transpose_conv, unet.up_conv, strict=True) for part in pair]
    weights, counts = {}, {"Conv3": 0, "Dense": 0}
    for block in [*unet.down_sample_layers, unet.conv, *decoder_blocks]:
        for layer in block.modules():
            if isinstance(layer, torch.nn.ConvTranspose2d):
                kind, arrays = "Dense", {"kernel": layer.weight.permute(0, 2, 3, 1).flatten(1)}
            elif isinstance(layer, torch.nn.Conv2d) and layer.bias is not None:
                kind, arrays = "Dense", {"kernel": layer.weight[..., 0, 0].T, "bias": layer.bias}
            elif isinstance(layer, torch.nn.Conv2d):
                kind, arrays = "Conv3", {"kernel": layer.weight.permute(2, 3, 1, 0)}
            else:
                continue
            weights |= {f"{kind}_{counts[kind]}/{name}": array for name, array in arrays.items()}
            counts[kind] += 1
    return weights


@torch.no_grad()
def main():
    torch.manual_seed(0)
    network = VarNet(CASCADE_COUNT, MAPS_WIDTH, MAPS_POOLS, WIDTH, POOLS).eval()
    for cascade in network.cascades:
        cascade.dc_weight.uniform_(0.5, 1.5)
    columns = torch.arange(COLUMN_COUNT)
    mask = torch.stack(
        [(columns % 4 == 1) | ((columns - 15).abs() < 4), (columns % 3 == 0) | ((columns - 14).abs() < 3)]
    )
    kspace = torch.randn(2, COIL_COUNT, HEIGHT, COLUMN_COUNT, dtype=torch.complex64) * mask[:, None, None] * 1e-5
    image = network(torch.view_as_real(kspace), mask[:, None, None, :, None])
    unets = {"maps": network.sens_net.norm_unet} | {f"cascade_{i}": c.model for i, c in enumerate(network.cascades)}
    weights = {f"{part}/{name}": a for part, net in unets.items() for name, a in convert_weights(net.unet).items()}
    weights["consistency"] = torch.cat([cascade.dc_weight for cascade in network.cascades])
    arrays = {"kspace": kspace, "mask": mask, "image": image, **{f"params/{name}": a for name, a in weights.items()}}
    arrays["full_size_parameters"] = torch.tensor(sum(p.numel() for p in VarNet().parameters()))
    np.savez(Path(__file__).with_name("varnet.npz"), **{name: a.detach().numpy() for name, a in arrays.items()})


if __name__ == "__main__":
    main()
