"""The releases of Ray that a cluster's two versions pin, and the Rays to try them on."""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import dataclass, field

from fakecluster.formats.clusters import helm
from fakecluster.formats.clusters.detect import Found
from fakecluster.formats.clusters.trees import first_present
from fakecluster.formats.values import printable
from fakecluster.rayside import versions
from fakecluster.tools.replay.rays import INSTALLED, RayChoice, find_ray

_RELEASE = r"([12]\.\d{1,3}(?:\.\d{1,3})?)(?!\d)"
_IN_IMAGE = re.compile(rf"(?:^|/)ray(?:-ml|-llm)?:{_RELEASE}")
_IN_COMMAND = re.compile(rf"(?<![\w-])ray(?:\[[\w, ]*\])?[\"']?=={_RELEASE}")


@dataclass(frozen=True)
class Rays:
    """What the old and the new version run on. `uncompared` has their releases, if not those."""

    choices: Sequence[RayChoice] = field(default_factory=lambda: (RayChoice(), RayChoice()))
    note: str = ""
    uncompared: Sequence[str] = ()


def rays_for(old: Found, new: Found, wanted: Sequence[str] | None) -> Rays:
    """`wanted` has the names of two Rays. It is empty for those pinned, and None without --ray."""
    pins = [pinned_release(old), pinned_release(new)]
    too_old = [pin for pin in pins if pin and versions.release(pin) < versions.OLDEST]
    if wanted is not None and not wanted:
        installed = f"{versions.installed()}."
        names = [INSTALLED if not pin or installed.startswith(f"{pin}.") else pin for pin in pins]
        wanted = [] if too_old else names
    if wanted:
        ran = [versions.installed() if name == INSTALLED else printable(name) for name in wanted]
        note = "The old file ran on Ray {}, and the new one on Ray {}.".format(*ran)
        return Rays([find_ray(name, "--ray") for name in wanted], note * (len(set(ran)) > 1))
    if pins[0] == pins[1]:
        return Rays()
    was, now = (f"Ray {pin}" if pin else "no release of Ray" for pin in pins)
    remedy = f"fakecluster does not run on Ray {too_old[0]}" if too_old else "--ray compares them"
    note = (
        f"The old file pins {was} and the new one {now}, but they were not compared on those "
        f"releases: both ran on Ray {versions.installed()}. {remedy}."
    )
    return Rays(note=note, uncompared=[pin for pin in pins if pin])


def pinned_release(found: Found) -> str | None:
    """The head's Ray, with as many of its digits as the file gives."""
    body, owner = found.body, found.owner
    if found.format == "kuberay":
        containers = body["headGroupSpec"]["template"]["spec"]["containers"]
        image, stated = next(iter(containers), containers)["image"].raw, body["rayVersion"].raw
    elif found.format == "helm":
        helm.add_defaults(body)
        parts = first_present(body["head"]["image"], body["image"])
        image = f"{parts['repository'].raw}:{parts['tag'].raw}"
        stated = body["head"]["rayVersion"].raw
    elif found.format == "launcher":
        image, stated = first_present(body["docker"]["head_image"], body["docker"]["image"]).raw, ""
        commands = "\n".join(c.raw for c in (*body["setup_commands"], *body["head_setup_commands"]))
        if installs := _IN_COMMAND.findall(commands):  # they replace the image's Ray
            return str(installs[-1])
    else:
        image, stated = owner["image_uri"].raw, owner["ray_version"].raw
    release = _IN_IMAGE.search(image) or re.match(_RELEASE, stated)
    return release[1] if release else None
