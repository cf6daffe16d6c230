"""The paper's inpainting experiment: CoModGAN on CelebA-HQ at 256×256, with the central square missing."""

from ml_collections import ConfigDict
from rcgan_jax.configs import inpainting_tiny, variants

STEPS_PER_EPOCH = 27_000 // 100  # steps in one pass over the paper's training images
WIDTHS = (512, 512, 512, 512, 512, 256, 128, 64, 32)  # min(512, 32768 / side), from 4×4 to 1024×1024


def get_config() -> ConfigDict:
    config = inpainting_tiny.get_config()
    config.data.update(path="tfds:celeb_a_hq/256", size=256, flip=False)
    config.generator.update(widths=WIDTHS, code_size=512, mapping_layers=8, dropout=0.5, bounded=False, rate=1.0)
    config.critic.update(name="comodgan", widths=WIDTHS)
    # White is 1 here and 2 from black in the paper, so these are its penalty of 10 and its drift of 0.001.
    config.loss.update(adversarial=((0, 5e-3),), penalty=5.0, drift=2e-3, penalty_every=1)
    variants.apply_plain(config)
    config.optimizer.update(name="adam", learning_rate=1e-3, critic_learning_rate=1e-3, momentum=0.0)
    config.optimizer.update(warmup_steps=0, final_share=1.0, clip=None, average_decay=0.0)
    config.train.update(steps=110 * STEPS_PER_EPOCH, batch_size=100, log_every=50, checkpoint_every=5 * STEPS_PER_EPOCH)
    config.validation.update(every=STEPS_PER_EPOCH, examples=2000, initial_sd_weight=1.0, tuning_rate=0.02)
    config.validation.features = "inception_v3"
    return config
