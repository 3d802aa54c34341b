import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from bnode.data.backgrounds import has_background, usual_background
from tests.training.jobs import small_spec, splits_for

NOISE = np.random.default_rng(0).integers(256, size=(200, 3, 28, 28), dtype=np.uint8)


@pytest.fixture(scope="module")
def digits():
    return splits_for(small_spec().data).train.inputs


def test_a_data_set_has_a_background_only_if_nearly_all_its_images_share_it(digits):
    mixed = np.concatenate([digits, 255 - digits[:100]])
    found = [usual_background(it) for it in (digits, 255 - digits, mixed, NOISE)]
    assert found == ["dark", "light", None, None]
    assert usual_background(digits.reshape(len(digits), -1)) is None


def test_neither_a_true_digit_nor_noise_looks_inverted(digits):
    assert not has_background(digits, "light").any()
    assert not has_background(NOISE[:, :1], "light").any()


@settings(max_examples=20, deadline=None)
@given(st.floats(100, 255), st.floats(0, 90), st.floats(1e-3, 10), st.floats(-5, 5))
def test_ink_on_paper_of_any_shade_is_on_a_light_background(digits, paper, ink, gain, offset):
    images = offset + gain * (paper + (ink - paper) * (digits / 255))
    assert has_background(images, "light").all()
