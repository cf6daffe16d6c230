"""The paper's MRI experiment: its U-Net, critic, mask, optimiser and SD-weight rule."""

from ml_collections import ConfigDict
from rcgan_jax.configs import scans

STEPS_PER_EPOCH = 12_200 // 36  # steps in one pass over the paper's training slices


def get_config() -> ConfigDict:
    config = scans.get_config()
    config.data.update(first_slices=8, combine="sense", flip=False)
    config.mask.patterns = ("paper",)
    config.generator = ConfigDict(
        {"name": "multicoil_unet", "virtual_coils": config.data.get_ref("virtual_coils"), "width": 128}
    )
    config.critic.update(name="paper", widths=(32, 64, 128, 256, 512, 512, 512), sees_image=False)
    # The official code sums the adversarial term over a device's 9 examples; ours is a mean.
    adversarial = ((0, 9e-2), (5 * STEPS_PER_EPOCH, 9e-4), (23 * STEPS_PER_EPOCH, 9e-5))
    config.loss.update(adversarial=adversarial, penalty_every=1, normalise=True, image_weight=0.0)
    config.optimizer.update(
        name="adam", learning_rate=1e-3, momentum=0.0, warmup_steps=0, final_share=1.0, clip=None, average_decay=0.0
    )
    config.train.update(steps=100 * STEPS_PER_EPOCH, batch_size=36, checkpoint_every=5 * STEPS_PER_EPOCH)
    config.validation.update(every=STEPS_PER_EPOCH, examples=2376, tuning_rate=0.02, average_first=True)
    return config.lock()
