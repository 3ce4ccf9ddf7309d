"""Workflows from the recipes of wfcommons, which is an extra."""

from __future__ import annotations

import contextlib
import functools
import random
from collections.abc import Iterator

from fakecluster.errors import InputError, Problem
from fakecluster.formats.wfformat import read_wfformat
from fakecluster.scratch import scratch_folder
from fakecluster.sim.kernel.random_streams import stream
from fakecluster.spec.workload import Workload

RECIPES = {"montage": "MontageRecipe", "epigenomics": "EpigenomicsRecipe", "genome": "GenomeRecipe"}
MIN_TASKS = 60  # the size of the smallest Montage that wfcommons builds on
VARIANTS = 8  # building one takes far longer than scheduling it, so episodes share them


@functools.lru_cache(maxsize=len(RECIPES) * VARIANTS)
def from_recipe(recipe: str, max_tasks: int, variant: int) -> Workload:
    """The same workflow for the same arguments, in every process."""
    try:
        import wfcommons
    except ImportError as error:
        remedy = "Install it: pip install 'fakecluster[wfcommons]'"
        raise InputError(Problem("recipes", f"these need wfcommons ({error}).", remedy)) from None
    with _global_generators_seeded(stream(variant, f"recipe/{recipe}").getrandbits(32)):
        made = getattr(wfcommons, RECIPES[recipe]).from_num_tasks(max_tasks)
        try:
            workflow = wfcommons.WorkflowGenerator(made).build_workflow(recipe)
        except ValueError as error:
            cause = f"wfcommons cannot make a {recipe} of that size: {error}."
            raise InputError(Problem("max_tasks", cause, "Try a larger number.")) from None
    with scratch_folder() as folder:  # a file is what every release can write
        workflow.write_json(folder / "workflow.json")
        return read_wfformat(folder / "workflow.json")


@contextlib.contextmanager
def _global_generators_seeded(seed: int) -> Iterator[None]:
    """wfcommons takes no seed: it draws from Python's and NumPy's global generators."""
    import numpy

    python_state, numpy_state = random.getstate(), numpy.random.get_state()
    random.seed(seed)
    numpy.random.seed(seed)
    try:
        yield
    finally:
        random.setstate(python_state)
        numpy.random.set_state(numpy_state)
