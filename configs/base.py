"""Every setting that does not belong to one inverse problem. The other configs overlay this one."""

from ml_collections import ConfigDict, FieldReference
from ml_collections.config_dict import placeholder


def allow_classes(config: ConfigDict) -> ConfigDict:
    """Let `method`, `generator.name` and `critic.name` hold a class, which ConfigDict's type check would reject."""
    for section, key in ((config, "method"), (config.get("generator"), "name"), (config.get("critic"), "name")):
        if key in (section or ()):
            section[key] = FieldReference(section[key], field_type=object)
    return config


def get_config() -> ConfigDict:
    config = ConfigDict()
    config.problem = placeholder(object)  # "mri", "gaussian", or your own subclass of rcgan_jax.data.problem.Problem
    config.method = "rcgan"  # or "supn", or your own subclass of rcgan_jax.methods.Method
    config.seed = 0
    config.data = ConfigDict({"path": ""})  # each problem adds its own keys
    config.data_consistency = True  # project every sample onto the measurement

    # `name` picks the network, or is your own class; the other keys are its sizes.
    config.generator = ConfigDict(
        {"name": "trunk_head", "widths": (16, 32), "head_widths": (16, 16), "stages": 3, "solver_steps": 4}
    )
    config.critic = critic = ConfigDict()
    critic.name = "patch"
    critic.widths = (8, 16, 32)
    critic.sees_image = True  # the image that is scored (for MRI the magnitude), rather than every entry of x
    critic.paired = False  # Adler's critic, which scores pairs of images

    config.loss = loss = ConfigDict()
    loss.distance = "l1"  # between x and the samples' average: "l1", "l2" or "none"
    loss.reward = "sd"  # for diversity: "sd", "variance" or "none"
    loss.samples = 2  # P
    loss.adversarial = ((0, 1e-5),)  # (first step, β_adv) pairs
    loss.penalty = 10.0
    loss.penalty_every = 1  # above 1 the penalty is lazy, and weighs that much more when it is applied
    loss.drift = 1e-3
    loss.normalise = False  # measure the losses in units of each measurement's standard deviation
    # Distance and reward always act on the entries of x. The terms below fit correlations too.
    loss.image_weight = 0.0  # of distance and reward on the scored image …
    loss.image_scales = (1,)  # … averaged over blocks of these sizes
    loss.covariance_weight = 0.0  # of the squared distance between the covariances of 32 samples and of the posterior
    # pcaGAN's regulariser, on the leading `components` of 10 times as many samples.
    loss.eigen = ConfigDict({"components": 0, "weight": 1e-2, "every": 100, "vectors_from": 0, "values_from": 0})

    config.optimizer = optimizer = ConfigDict()
    optimizer.name = "muon"  # the generator's: "muon" or "adam". The critic uses the paper's Adam.
    optimizer.learning_rate = 5e-3
    optimizer.momentum = 0.9
    optimizer.warmup_steps = 30
    optimizer.final_share = 0.03  # cosine decay to this fraction of the learning rate
    optimizer.schedule_steps = placeholder(int)  # by default the `train.steps` that the run began with
    optimizer.clip = 1.0  # on the gradient's norm, or None
    optimizer.critic_learning_rate = 1e-3
    optimizer.average_decay = 0.98  # of the exponential moving average of the weights, which sampling uses

    config.train = train = ConfigDict()
    train.steps = 1000
    train.batch_size = 4  # over all devices
    train.microbatches = 1  # split each batch into this many, and accumulate their gradients, to save memory
    train.rematerialise = False  # hold one latent's activations at a time, and compute them twice
    train.shard_state = False  # shard parameters and optimiser state across the devices too
    train.log_every = 50
    train.checkpoint_every = 500
    train.keep_checkpoints = placeholder(int)  # by default all of them
    train.init_from = ""  # a run whose sampler to fine-tune

    config.validation = validation = ConfigDict()
    validation.every = 100
    validation.examples = 96
    validation.initial_sd_weight = 1.0  # c, the multiple of the weight that is right for a Gaussian posterior
    validation.tuning_rate = 0.1  # change in c per dB of gain error
    validation.tolerance = 0.25  # a checkpoint is calibrated if its gain is within this many dB …
    validation.group_tolerance = 0.4  # … and that of each group, such as a range of accelerations, within this
    validation.average_first = False  # measure the gain as the official code does
    validation.features = ""  # "vgg16" or "inception_v3" chooses the checkpoint by CFID rather than CRPS
    validation.weights_dir = ""  # directory of feature weights; by default they come from Hugging Face
    return allow_classes(config).lock()
