"""An environment that holds a wheel and what it declares, and nothing else.

Dependencies are linked from the environment that runs the tests, which spares a download of torch.
"""

import subprocess
import sys
import sysconfig
import venv
from importlib import metadata
from pathlib import Path

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name


def install_alone(wheel, folder):
    """Returns the folder of the new environment's commands."""
    venv.create(folder, symlinks=sys.platform != "win32")
    paths = sysconfig.get_paths("venv", {"base": folder, "platbase": folder})
    commands, packages = Path(paths["scripts"]), Path(paths["purelib"])
    subprocess.run([sys.executable, "-m", "pip", "--python", folder, "install", "-q", "--no-deps", wheel], check=True)
    (installed,) = metadata.distributions(name="sublens", path=[str(packages)])
    for distribution in _needed_by(installed):
        for name in {file.parts[0] for file in distribution.files} - {"..", "__pycache__"}:
            if not (packages / name).exists():
                (packages / name).symlink_to(distribution.locate_file(name))
    return commands


def _needed_by(root):
    found, waiting = {}, [(root, "")]
    while waiting:
        distribution, extra = waiting.pop()
        for requirement in map(Requirement, distribution.requires or []):
            if requirement.marker is None or requirement.marker.evaluate({"extra": extra}):
                needed = metadata.distribution(requirement.name)
                assert requirement.specifier.contains(needed.version, prereleases=True), f"{requirement} is not met"
                for wanted in {"", *requirement.extras}:
                    if (key := (canonicalize_name(requirement.name), wanted)) not in found:
                        found[key] = needed
                        waiting.append((needed, wanted))
    return found.values()
