"""Turns the shared flags into a working `Engine`."""

from sublens.analysis.questions import Questions
from sublens.common.options import Options
from sublens.common.progress import Progress, ignore_progress
from sublens.engine.engine import Engine
from sublens.engine.runner import Runner
from sublens.lens.lens import choose_layers
from sublens.lens.resolve import resolve_lens
from sublens.model.adapter import Model
from sublens.model.device import choose_defaults, memory_errors
from sublens.model.loading import load_model


def start(options: Options, progress: Progress = ignore_progress) -> Engine:
    """Loads the model that the options name, and builds its engine."""
    reason = None if options.model else choose_defaults(options.device, options.dtype).reason
    engine = equip(load(options, progress), options, progress)
    engine.hello.chosen = reason
    return engine


def equip(model: Model, options: Options, progress: Progress = ignore_progress) -> Engine:
    """Finds the lenses for a loaded model, and builds its engine."""
    with memory_errors(f"the lens of {model.name}"):
        runner = Runner(model, cuda_graph=options.cuda_graph)  # It may refuse the model, so it comes before the fit.
        lens = resolve_lens(options.lens, model, force=options.force_lens, progress=progress)
        second = None
        if options.second_lens:
            second = resolve_lens(options.second_lens, model, force=options.force_lens, progress=progress)
        engine = Engine(runner, lens, choose_layers(options.layers, lens, model.n_blocks), second, Questions, progress)
    if options.compile:
        engine.runner.compiler.start()
    return engine


def load(options: Options, progress: Progress, *, upcasting: bool = True) -> Model:
    """Loads the model alone, with no lens."""
    return load_model(
        options.model,
        revision=options.revision,
        device=options.device,
        dtype=options.dtype,
        quantize=options.quantize,
        trust_remote_code=options.trust_remote_code,
        upcasting=upcasting,
        progress=progress,
    )
