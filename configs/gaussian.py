"""The linear Gaussian problem, whose posterior is known exactly. About a minute on two CPU cores."""

from ml_collections import ConfigDict
from rcgan_jax.configs import base


def get_config() -> ConfigDict:
    config = base.get_config().unlock()
    config.problem = "gaussian"
    config.data.update(dimensions=100, noise_variance=1e-3, examples=(70_000, 20_000, 10_000))  # train, validate, test
    config.data_consistency = False  # y is noisy
    config.generator = ConfigDict({"name": "linear", "dimensions": config.data.get_ref("dimensions")})
    config.critic.update(name="dense", widths=(64, 32, 16))
    config.loss.covariance_weight = 30.0
    config.optimizer.update(name="adam", learning_rate=6e-3, average_decay=0.99)
    config.train.update(steps=2500, batch_size=128, log_every=100, checkpoint_every=2500)
    config.validation.update(every=500, examples=10_000)
    return config.lock()
