"""This module turns `--model`, `--space` and `--set` into the search space of each model.

A *name* is a row of the leaderboard, such as `sakt` or `sakt-history`. A *reference* says which
class that row trains: a registered model such as `sakt`, `pykt:NAME`, or `package.module:Class`. A
*named space* is a row whose name is not its model's own.
"""

from collections.abc import Mapping, Sequence
from dataclasses import replace

from ktray.errors import InputError
from ktray.models.base import DataShape
from ktray.models.pykt.library import check_installed
from ktray.models.registry import (
    BASELINE,
    MODELS,
    NAMED_SPACES,
    find_model,
    is_pykt,
    pykt_name,
    row_name,
)
from ktray.runs.record import RunRecord
from ktray.runs.settings import SearchSettings
from ktray.tuning.space.model_size import count_parameters_of_largest_model
from ktray.tuning.space.pins import pinned_values
from ktray.tuning.space.spaces import (
    Space,
    SpaceFile,
    parse_space,
    read_space_file,
    standard_defaults,
    standard_space,
)

MAX_PARAMETERS = 250_000_000  # With gradients, optimiser state and weight averages, about 6 GB.


def choose_spaces(settings: SearchSettings, earlier: RunRecord | None = None) -> dict[str, Space]:
    """Return the search space of each model by name, with the values of `--set` pinned.

    A space comes from a `--space` file, or else from `earlier`, the record of the run that is being
    resumed, or else it is the model's standard space.
    """
    files = [read_space_file(place) for place in settings.space]
    references = _references_by_name(settings.model, files, earlier)
    from_files = _spaces_from_files(files, references)
    pins = pinned_values(settings.set, references)

    spaces = {}
    for name, reference in references.items():
        if is_pykt(reference):
            check_installed(pykt_name(reference))
        if name in from_files:
            space = from_files[name]
        elif earlier and name in earlier.spaces:
            space = parse_space(reference, earlier.spaces[name], "run.json")
        else:
            space = standard_space(name if name in NAMED_SPACES else reference)
        spaces[name] = replace(space, name=name).pinned(pins[name])
        spaces[name].check_combinations()
    return spaces


def check_largest_model_size(space: Space, shape: DataShape) -> int:
    """Return the number of parameters of the space's largest model. Refuse one past the limit."""
    parameters = count_parameters_of_largest_model(space, shape)
    if parameters > MAX_PARAMETERS:
        raise InputError(
            f"On this data the largest {space.name} in the space has {parameters:,} parameters, "
            f"and the limit is {MAX_PARAMETERS:,}. Pin smaller dimensions with --set."
        )
    return parameters


def _references_by_name(
    models: Sequence[str], files: Sequence[SpaceFile], earlier: RunRecord | None
) -> dict[str, str]:
    """Return each row's reference by name, as in `{"dkt": "dkt", "my-small-dkt": "dkt"}`.

    The rows of `--model` come first. Then come the named spaces, of the `--space` files and of
    `earlier`, the run that is being resumed.
    """
    model_of_named_space = dict(earlier.named) if earlier else {}
    for file in files:
        if file.name:
            model_of_named_space[file.name] = file.model

    references = _resolve_models([model for model in models if model not in model_of_named_space])
    for name, model in model_of_named_space.items():
        # A user's space may replace a built-in named space, but not take a model's name.
        is_taken = name in references and references[name] != NAMED_SPACES.get(name)
        if is_taken:
            raise InputError(f"A space and the model {references[name]} are both named {name!r}.")
        references[name] = _resolve_model_of_named_space(model, references)
    return references


def _resolve_models(models: Sequence[str]) -> dict[str, str]:
    """Return the reference of each value of `--model` by name, with `all` spelled out."""
    expanded = []
    for model in models:
        expanded += [*MODELS, *NAMED_SPACES] if model == "all" else [model]

    references: dict[str, str] = {}
    for model in expanded:
        reference = model.lower() if is_pykt(model) else NAMED_SPACES.get(model, model)
        name = model if model in NAMED_SPACES else find_model(reference).name
        if name in references and references[name] != reference:
            raise InputError(f"{reference} and {references[name]} are both named {name!r}.")
        references[name] = reference
    references.pop(BASELINE, None)  # It is on every leaderboard, and has nothing to search.
    return references


def _resolve_model_of_named_space(model: str, references: Mapping[str, str]) -> str:
    """Return the reference for the `model` key of a named space's file.

    That key may hold `package.module:Class`, a name in `references`, or a built-in name.
    """
    if ":" in model and not is_pykt(model):  # Case matters in an import path, but not in a name.
        reference = model
    else:
        known = {**NAMED_SPACES, **references}
        reference = known.get(model.lower(), model.lower())
    find_model(reference)  # This raises if there is no such model.
    return reference


def _spaces_from_files(
    files: Sequence[SpaceFile], references: Mapping[str, str]
) -> dict[str, Space]:
    """Parse the `--space` files, and return their spaces by name."""
    spaces = {}
    for file in files:
        name = _row_name(file, references)
        if name not in references:
            raise InputError(
                f"{file.place} is a space for {file.model!r}, which --model does not include."
            )
        if name in spaces:
            raise InputError(
                f"{file.place} is the second --space for {name}. Give one file for each model, or "
                "put a `name` in each."
            )
        standard = references[name] if is_pykt(references[name]) else file.model.lower()
        defaults = standard_defaults(standard)  # for what the file leaves out
        spaces[name] = parse_space(references[name], file.settings, file.place, defaults)
    return spaces


def _row_name(file: SpaceFile, references: Mapping[str, str]) -> str:
    """Return the name of the leaderboard row whose space `file` describes."""
    if file.name:
        return file.name
    if ":" in file.model:  # an import path, whose row has the name that the class gives itself
        for name, reference in references.items():
            if reference == file.model:
                return name
    return row_name(file.model).lower()
