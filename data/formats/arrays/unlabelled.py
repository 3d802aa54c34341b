"""The one array among a file's that holds examples for a trained model."""

from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import replace

import numpy as np

from bnode.data.arrays import DataError
from bnode.data.files import Reading, quoted
from bnode.data.formats.arrays.axes import Axes, arrange_axes, example_ends
from bnode.data.formats.arrays.keys import Array, Named, inventory
from bnode.data.formats.arrays.storing import check_finite
from bnode.data.prediction_inputs import ExpectedInputs, Unlabelled


def read_examples(
    arrays: Mapping[str, Array], reading: Reading, wanted: ExpectedInputs, column_major: bool
) -> Unlabelled:
    """The examples in the one array that can be given the model's input shape."""
    fits = {
        named: fit
        for named in _candidates(arrays, reading.options.inputs)
        if (fit := next(_fits(named, reading, wanted, column_major), None))
    }
    if not fits:
        raise DataError(
            f"The model takes numbers shaped [examples, {str(list(wanted.input_shape))[1:]}, and "
            f"there are: {inventory(arrays)}. Reshape them, or set the option `axes` or `shape`."
        )
    if len(fits) > 1:
        raise DataError(
            f"Each of {quoted(named.key for named in fits)} could be the inputs: send one, or name "
            "it with the option `inputs`."
        )
    ((named, (axes, guesses)),) = fits.items()
    if len(arrays) > 1:
        reading.guess(f"The inputs are taken from {named}. The option `inputs` changes that.")
    reading.guesses.extend(guesses)
    wanted.check_count(count := named.array.shape[axes.of_inputs])
    values = np.empty((count, *wanted.input_shape), wanted.float_type)
    for start, block in named.blocks(axes.of_inputs):
        check_finite(block, named.key, start)
        values[start : start + len(block)] = axes.channels_first(block)
    return Unlabelled(values)


def _candidates(arrays: Mapping[str, Array], given: str | None) -> list[Named]:
    keys = [key for key in arrays if not given or f"/{key}".endswith(f"/{given.lstrip('/')}")]
    if given and not keys:
        raise DataError(
            f"The option `inputs` names {given!r:.60}, which is not there: choose from "
            f"{inventory(arrays)}."
        )
    return [
        Named(key, array)
        for key in keys
        if (array := arrays[key]).dtype.kind in "biuf" and array.shape and 0 not in array.shape
    ]


def _fits(
    named: Named, reading: Reading, wanted: ExpectedInputs, column_major: bool
) -> Iterator[tuple[Axes, list[str]]]:
    """The layouts that give the model's shape, the likeliest first, with the guesses of each."""
    given = reading.options
    for options in [given] if given.axes or given.shape else [wanted.precedent.options, given]:
        for end in example_ends(named.array.shape, options.axes, column_major=column_major):
            trial = replace(reading, options=options, guesses=[])
            with suppress(DataError):
                axes = arrange_axes(named, end, end, trial, column_major=column_major)
                if axes.input_shape == wanted.input_shape:
                    yield axes, trial.guesses
