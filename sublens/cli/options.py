"""Defines the flags that several commands share."""

import functools
import inspect
from collections.abc import Callable
from dataclasses import Field, fields
from pathlib import Path
from typing import Annotated, Any

from typer import Option

from sublens.common.options import Options

Raw = Annotated[bool, Option("--raw", help="Read the text as it is, with no chat template.")]
System = Annotated[str | None, Option(help="A system prompt, in place of the template's own.")]
Watch = Annotated[
    list[str] | None, Option(metavar="WORD", help="Track a word, a phrase or name={a, set}. Repeat it, or use commas.")
]
Controls = Annotated[int, Option(min=0, help="Random edits to set beside the real one. 0 measures no effect.")]
Overwrite = Annotated[
    bool, Option("--overwrite", help="Replace --out even if it is not an earlier output that is cheap to remake.")
]

_MODEL_FILES = ("*config.json", "*token*.json", "vocab.json", "chat_template.*", "*.safetensors*", "*.bin*")
_HELP = {
    "model": "The hub id or folder of a model or a LoRA adapter. Default: Qwen/Qwen3.5-4B where an accelerator has "
    "room for it, else HuggingFaceTB/SmolLM2-1.7B-Instruct with 6 GB free, else HuggingFaceTB/SmolLM2-360M-Instruct.",
    "revision": "The model's branch, tag or commit on the hub.",
    "lens": "auto, quick, logit, jlens, jpp, rlens, a file, or hf://owner/repo[@revision]/path.",
    "second_lens": "Another lens to compare with, named like --lens.",
    "force_lens": "Use a lens even though it names another model.",
    "layers": "The layers to read: numbers such as 8,16,24 or 12-28, band, or all. Default: nine depths.",
    "device": "auto, cpu, mps, cuda or cuda:N.",
    "dtype": "The type of arithmetic: auto, float32, bfloat16 or float16.",
    "quantize": "Round the weights to 4bit or 8bit, to fit a larger model. Readings change.",
    "trust_remote_code": "Run code that comes with the model.",
    "compile": "Use a compiled step where the machine allows it.",
    "cuda_graph": "Replay each step of a reply as a CUDA graph. This has not yet run on a GPU.",
}
PLACES = "a position such as -1, a range such as 3:9, reply, a role, message:N, or a piece of text."
MODEL_FLAGS = ("model", "revision", "device", "dtype", "quantize", "trust_remote_code")
"""These flags load a model alone, with no lens."""

Command = Callable[..., None]


def with_flags(*names: str) -> Callable[[Command], Command]:
    """Shows a command's first parameter, an `Options`, as one flag for each of these fields."""

    def decorate(command: Command) -> Command:
        @functools.wraps(command)
        def run(**arguments: Any) -> None:
            command(Options(**{name: arguments.pop(name) for name in names}), **arguments)

        own = list(inspect.signature(command).parameters.values())[1:]
        parameters = own + [_flag(field) for field in fields(Options) if field.name in names]
        run.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
        run.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
        return run

    return decorate


with_shared_flags = with_flags(*_HELP)


def loaded_files(options: Options) -> list[tuple[str, Path]]:
    """Describes the files that these flags may name, which no output may replace."""
    lenses = [Path(name).expanduser() for name in (options.lens, options.second_lens) if name]
    folder = Path(options.model).expanduser() if options.model else None
    of_model = [path for pattern in _MODEL_FILES for path in folder.glob(pattern)] if folder else []
    return [*(("the lens", path) for path in lenses), *(("part of the model", path) for path in of_model)]


def _flag(field: Field[Any]) -> inspect.Parameter:
    name = field.name.replace("_", "-")
    option = Option(f"--{name}/--no-{name}" if field.default is True else f"--{name}", help=_HELP[field.name])
    return inspect.Parameter(
        field.name, inspect.Parameter.KEYWORD_ONLY, default=field.default, annotation=Annotated[field.type, option]
    )
