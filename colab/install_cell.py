import importlib.util
import os
import shutil
import subprocess
import sys
from importlib import metadata
from pathlib import Path

REPOSITORY_URL = ""  # of the project's Git repository


def snapshot_imported_files():
    files = {getattr(module, "__dict__", {}).get("__file__") for module in list(sys.modules.values())}
    return {file: Path(file).stat().st_mtime_ns for file in files if isinstance(file, str) and Path(file).exists()}


def choose_extra(versions):
    """JAX's accelerator plugin must have JAX's version, so the installed one is upgraded with it."""
    plugins = {"jax-cuda12-plugin": "[cuda12]", "jax-cuda13-plugin": "[cuda13]", "libtpu": "[tpu]"}
    default = "[cuda12]" if shutil.which("nvidia-smi") else ""
    return next((extra for name, extra in plugins.items() if name in versions), default)


def install_package():
    if not REPOSITORY_URL:
        raise RuntimeError("REPOSITORY_URL is empty; set it above, or for all notebooks in colab/install_cell.py")
    versions = {package.name.lower().replace("_", "-"): package.version for package in metadata.distributions()}
    requirements = [f"rcgan-jax{choose_extra(versions)} @ git+{REPOSITORY_URL}", "ipywidgets"]
    # Keep the installed NumPy and JAX, or else NumPy alone, if the requirements allow it.
    pins = [f"{name}=={metadata.version(name)}" for name in ("numpy", "jax") if name in versions]
    # With a pin, pip backtracks for minutes and fails, so uv resolves.
    subprocess.run([sys.executable, "-m", "pip", "install", "--quiet", "uv"], check=True)
    install_command = [sys.executable, "-m", "uv", "pip", "install", "--python", sys.executable, *requirements]
    for pin_count in range(len(pins), -1, -1):
        result = subprocess.run([*install_command, *pins[:pin_count]], capture_output=True, text=True)
        if result.returncode == 0:
            importlib.invalidate_caches()
            return
    raise RuntimeError(f"The installation from {REPOSITORY_URL} failed:\n{result.stderr}")


def run_command(*arguments):
    """Run `rcgan-jax ARGUMENTS` in this process, which holds the GPU's memory. A failure stops the notebook."""
    from rcgan_jax.cli.main import main

    if status := main([str(argument) for argument in arguments]):
        raise RuntimeError(f"rcgan-jax {arguments[0]} ended with exit status {status}; its message is above")


os.environ.setdefault("EPATH_USE_TF", "false")  # gs:// paths use gcsfs, not the preinstalled TensorFlow
if not importlib.util.find_spec("rcgan_jax"):
    imported_files = snapshot_imported_files()
    install_package()
    if imported_files.items() - snapshot_imported_files().items():
        from IPython import get_ipython

        get_ipython().kernel.do_shutdown(restart=True)
        raise RuntimeError("An imported package was upgraded, so the runtime restarts. Run the notebook again.")
