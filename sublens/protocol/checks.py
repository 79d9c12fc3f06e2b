"""The rules that every request shares: strict fields, the limits on words and edits, and how a refusal is worded."""

import json
from collections.abc import Mapping, Sequence
from difflib import get_close_matches
from typing import Annotated, Any, ClassVar, Literal, Self, TypeVar

from pydantic import AfterValidator, BaseModel, ConfigDict, Field, ValidationError, model_validator

from sublens.common.errors import SublensError
from sublens.protocol.concepts import is_set, members_of, name_of
from sublens.protocol.record import Intervention

MAX_WATCHED_WORDS = 64
MAX_WORD_LENGTH = 100
MAX_INTERVENTIONS = 16
MAX_STRENGTH = 100
MAX_MEMBERS = 256
MAX_STRONGEST = 50
MAX_PLACE_LENGTH = 2000

EDITS_ADVICE = {"edits": 'Edits go in "interventions"'}

Checked = TypeVar("Checked", bound=BaseModel)


def refuse_unknown_fields(record: BaseModel, what: str, advice: Mapping[str, str]) -> None:
    """Raises at a field that the record lacks, since ignoring it would serve another request than was meant.

    `advice` says where to put the fields that people bring from Python or from other chat interfaces.
    """
    name = next(iter(record.model_extra or ()), None)
    if name is None:
        return
    name, known = name[:40], list(type(record).model_fields)
    if name in advice:
        way_out = advice[name]
    elif "interventions" in known and name in Intervention.model_fields:
        way_out = 'It belongs inside each of the "interventions"'
    elif close := get_close_matches(name.lower(), known, n=1, cutoff=0.75):
        way_out = f'The nearest is "{close[0]}"'
    else:
        way_out = f"It has {', '.join(known)}"
    raise ValueError(f'{what} has no field "{name}". {way_out}')


def _check_word(concept: str) -> str:
    if len(concept) > 2 * MAX_MEMBERS * MAX_WORD_LENGTH:  # Too long even for a set, so it is not worth reading.
        raise ValueError(f"a word has 1 to {MAX_WORD_LENGTH} characters, and a set 1 to {MAX_MEMBERS} members")
    members = members_of(concept)
    if is_set(concept) and not 0 < len(members) <= MAX_MEMBERS:
        raise ValueError(f"a set has 1 to {MAX_MEMBERS} members")
    if not all(0 < len(word) <= MAX_WORD_LENGTH for word in (*members, name_of(concept))):
        raise ValueError(f"a word has 1 to {MAX_WORD_LENGTH} characters")
    return concept


def _check_words(concepts: list[str]) -> list[str]:
    if sum(len(members_of(concept)) for concept in concepts) > MAX_MEMBERS:
        raise ValueError(f"a request has at most {MAX_MEMBERS} words and phrases, counting the members of its sets")
    return concepts


def _check_intervention(edit: Intervention) -> Intervention:
    refuse_unknown_fields(edit, "an intervention", {})
    if (edit.op in ("swap", "mix")) != (edit.to is not None):
        raise ValueError('a swap needs "to", as does a mix, and no other edit takes it')
    if edit.op != "swap" and edit.both_ways is not None:
        raise ValueError('only a swap takes "both_ways"')
    _check_words([_check_word(word) for word in (edit.word, edit.to) if word is not None])
    _check_directions(edit)
    if abs(edit.strength or 0) > MAX_STRENGTH:
        raise ValueError(f'"strength" must be between -{MAX_STRENGTH} and {MAX_STRENGTH}')
    if edit.op == "ablate" and not 0 <= (edit.strength or 0) <= 1:
        raise ValueError('the "strength" of an ablation is the share that it removes, from 0 to 1')
    if edit.layers == []:
        raise ValueError('"layers" is empty; leave it out for the default')
    first = 1 if edit.from_pos is None else edit.from_pos
    if edit.to_pos is not None and 0 <= edit.to_pos < first:
        raise ValueError('"to_pos" must be no less than "from_pos", which by default is 1')
    if edit.at is not None and (edit.from_pos, edit.to_pos) != (None, None):
        raise ValueError('"at" takes the place of "from_pos" and "to_pos"')
    if edit.at is not None and not 0 < len(edit.at) <= MAX_PLACE_LENGTH:
        raise ValueError(f'"at" has 1 to {MAX_PLACE_LENGTH} characters')
    return edit


def _check_directions(edit: Intervention) -> None:
    if edit.top is not None and (edit.op != "ablate" or edit.vector or not 0 < edit.top <= MAX_STRONGEST):
        raise ValueError(f'"top" is from 1 to {MAX_STRONGEST}, and only an ablation with no vector takes it')
    if edit.to_vector is not None and edit.op != "swap":
        raise ValueError('only a swap takes "to_vector"')
    if edit.op == "mix" and (edit.layers or edit.vector or (edit.from_pos is None and not edit.at)):
        raise ValueError("a mix replaces an embedding, so it needs a position and takes no layers and no vector")
    for rows in (edit.vector, edit.to_vector):
        if rows is not None and not (len(set(map(len, rows))) == 1 and all(map(any, rows))):
            raise ValueError("a vector is one or more rows of one length, none of which is all zeros")
        if rows and len(rows) > 1 and edit.layers and edit.layers != sorted(set(edit.layers)):
            raise ValueError('with a row for each layer, "layers" must be in rising order')


Word = Annotated[str, AfterValidator(_check_word)]
Words = Annotated[list[Word], Field(max_length=MAX_WATCHED_WORDS), AfterValidator(_check_words)]
Interventions = Annotated[
    list[Annotated[Intervention, AfterValidator(_check_intervention)]], Field(max_length=MAX_INTERVENTIONS)
]
Name = Annotated[str, Field(max_length=64)]
Position = Annotated[int, Field(ge=0)]


class Strict(BaseModel):
    """Is the base of every request. It refuses a field that it does not know."""

    # Unknown fields are let in so that the first can be refused with advice. "forbid" would list a million of them.
    model_config = ConfigDict(strict=True, extra="allow", allow_inf_nan=False, use_attribute_docstrings=True)
    _advice: ClassVar[Mapping[str, str]] = {}

    @model_validator(mode="after")
    def _check_fields(self) -> Self:
        kind = type(self).model_fields.get("type")
        refuse_unknown_fields(self, f'the request "{kind.default}"' if kind else "it", self._advice)
        return self


class _Words(BaseModel):
    watch: list[Word] = []
    answers: list[Word] = []


def describe_problems(error: ValidationError, skip: int = 0) -> str:
    """Lists the first few problems, each after its field. `skip` drops the union tags that lead a path."""
    problems = []
    for problem in error.errors()[:3]:
        field = ".".join(map(str, problem["loc"][skip:]))
        message = problem["msg"].removeprefix("Value error, ")[:300]
        if problem["type"] == "union_tag_not_found":
            message = 'it has no "type"'
        problems.append(f"{field}: {message}" if field else message)
    return "; ".join(problems)


def checked(kind: type[Checked], **fields: Any) -> Checked:
    """Builds a record from values out of Python, flags or a table, under the same rules as a socket's request.

    Types are not held strictly, since positions come out of tables as NumPy's numbers.
    """
    check_characters(fields)
    try:
        return kind.model_validate(fields, strict=False, extra="forbid")
    except ValidationError as error:
        raise SublensError(f"{describe_problems(error)}.") from None


def checked_words(field: Literal["watch", "answers"], words: Sequence[Any]) -> list[str]:
    """Checks each word and drops repeats. Any number may be given, since that limit only protects a server."""
    return list(dict.fromkeys(getattr(checked(_Words, **{field: words}), field)))


def check_characters(value: object) -> None:
    """Refuses half of a surrogate pair, which Python makes of each byte of an argument that it cannot decode."""
    try:
        json.dumps(value, ensure_ascii=False, default=str, skipkeys=True).encode()
    except UnicodeEncodeError as error:
        raise SublensError(
            f"The text holds {error.object[error.start]!a}, which is no character. Write it as UTF-8."
        ) from None
