"""Which likelihood a job gets, and the models that are refused for not making sense."""

import pytest

from bnode.spec.dataset import DatasetInfo
from bnode.spec.network.resolve import examine
from bnode.spec.section import SpecError

TWO, THREE, VALUES = ("cat", "dog"), (1, 2, 7), None


def dense(units, activation="none"):
    return {"type": "dense", "units": units, "activation": activation}


def examined(classes, layers, shape=(4,), **sections):
    document = {
        "data": {"dataset": "mine", "batch_size": 8},
        "model": {"layers": layers},
        "sampler": {"type": "sgld", "step_size": 0.1},
        "run": {"steps": 10},
    }
    info = DatasetInfo(input_shape=shape, classes=classes, splits={"train": 100})
    return examine(document | sections, lambda data, kind: info)


@pytest.mark.parametrize(
    ("classes", "head", "likelihood", "built_activation"),
    [
        (TWO, [dense(1)], "bernoulli", "none"),
        (TWO, [dense(1, "sigmoid")], "bernoulli", "none"),
        (TWO, [dense(1), {"type": "sigmoid"}], "bernoulli", "none"),
        (TWO, [dense(5, "sigmoid"), dense(2)], "categorical", "none"),
        (THREE, [dense(3, "softmax")], "categorical", "none"),
        (VALUES, [dense(5, "relu"), dense(1)], "gaussian", "none"),
        (THREE, [dense(3, "relu")], "categorical", "relu"),
    ],
)
def test_labels_and_head_choose_the_likelihood(classes, head, likelihood, built_activation):
    spec = examined(classes, head).spec
    assert spec.likelihood.type == likelihood
    assert spec.model.without_folded_activation(spec.likelihood)[-1].activation == built_activation


@pytest.mark.parametrize(
    ("classes", "layers", "sections", "field", "words"),
    [
        (THREE, [dense(1)], {}, "model.layers[0]", "gaussian if the labels are quantities"),
        (VALUES, [dense(2)], {}, "model.layers[0]", "units: 1"),
        (VALUES, [dense(1, "relu")], {}, "model.layers[0]", "standardised target"),
        (TWO, [dense(1, "tanh")], {}, "model.layers[0]", "bound the logit"),
        (TWO, [dense(2, "sigmoid")], {}, "model.layers[0]", "remove the activation"),
        (TWO, [dense(1, "softmax")], {}, "model.layers[0]", "remove the activation"),
        (TWO, [dense(1, "sigmoid"), {"type": "sigmoid"}], {}, "model.layers[0]", "remove"),
        (TWO, [dense(1, "sigmoid"), {"type": "flatten"}], {}, "model.layers[0]", "remove"),
        (TWO, [dense(3, "softmax"), dense(1)], {}, "model.layers[0]", "only end"),
        (THREE, [dense(1)], {"likelihood": {"type": "bernoulli"}}, "likelihood.type", "two"),
        (TWO, [dense(2)], {"likelihood": {"noise": 1}}, "likelihood.noise", "gaussian"),
        (TWO, [dense(2)], {"prior": {"type": "student_t"}}, "prior.degrees_of_freedom", "needs"),
        (TWO, [{"type": "time"}, dense(2)], {}, "model.layers[0]", "field"),
        (TWO, [{"type": "batch_norm"}], {}, "model.layers[0].type", "use group_norm"),
        (TWO, [{"type": "group_norm", "groups": 3}], {}, "model.layers[0].groups", "1, 2, 4"),
        (TWO, [{"type": "group_norm", "groups": 4}], {}, "model.layers[0]", "fewer groups"),
        (TWO, [{"type": "slice_norm", "axis": 1}], {}, "model.layers[0].axis", "0 to 0"),
        (TWO, [{"type": "residual", "layers": [dense(2)]}], {}, "model.layers[0]", "shortcut"),
        (
            TWO,
            [{"type": "residual", "layers": [{"type": "dense"}]}],
            {},
            "model.layers[0].layers[0].units",
            "required",
        ),
        (TWO, [{"type": "slice_norm"}], {}, "model.layers", "No layer has weights"),
        (
            TWO,
            [dense(2)],
            {"data": {"dataset": "x", "augment": {"flip": True}}},
            "data.augment",
            "images",
        ),
        (
            TWO,
            [dense(2)],
            {
                "data": {"dataset": "x", "batch_size": 8, "validation": 0},
                "run": {"steps": 9, "evaluate_every": 3},
            },
            "run.evaluate_every",
            "validation",
        ),
    ],
)
def test_a_model_that_makes_no_sense_is_named_with_its_fix(classes, layers, sections, field, words):
    with pytest.raises(SpecError) as caught:
        examined(classes, layers, **sections)
    (mistake,) = caught.value.mistakes
    assert mistake.field == field
    assert words in mistake.message


def test_blocks_nested_without_end_are_refused():
    block = dense(4)
    for _ in range(2000):
        block = {"type": "residual", "layers": [block]}
    with pytest.raises(SpecError, match="nested more than"):
        examined(TWO, [block, dense(2)])


def test_an_optimiser_keeps_its_last_weights_unless_told_otherwise():
    adam = {"sampler": {"type": "adam"}}
    resolved = examined(TWO, [dense(2)], **adam)
    assert list(resolved.spec.kept_steps) == [10]
    assert "point estimate" in resolved.warnings[0]
    told = examined(TWO, [dense(2)], run={"steps": 10, "burn_in": 7}, **adam)
    assert list(told.spec.kept_steps) == [8, 9, 10]


def test_an_unscaled_target_may_be_bounded():
    data = {"dataset": "mine", "batch_size": 8, "scale": "none"}
    spec = examined(VALUES, [dense(1, "sigmoid")], data=data).spec
    assert spec.model.without_folded_activation(spec.likelihood)[-1].activation == "sigmoid"


def test_a_single_draw_is_warned_of():
    (warning,) = examined(TWO, [dense(2)], run={"steps": 10, "thin": 5}).warnings
    assert "Only one draw" in warning


def test_dropout_and_augmentation_are_owned_up_to():
    inner = {"type": "residual", "layers": [{"type": "dropout", "rate": 0.1}]}
    data = {"dataset": "mine", "batch_size": 8, "augment": {"shift": 1}}
    dropout, augmented = examined(
        TWO, [inner, {"type": "flatten"}, dense(2)], (1, 3, 3), data=data
    ).warnings
    assert "Dropout" in dropout
    assert "augmented" in augmented
    assert examined(TWO, [dense(2)]).warnings == []
