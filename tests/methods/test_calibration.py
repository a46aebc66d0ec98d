import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from advcost import calibration_error, fit_temperature, reliability
from advcost.calibration import Predictions, Reliability


def sample_logits(temperature, n=20_000, seed=0):
    generator = np.random.default_rng(seed)
    logits = generator.normal(size=(n, 5)) * 2
    return logits * temperature, (logits + generator.gumbel(size=logits.shape)).argmax(1)


def test_a_confidence_of_one_shares_the_last_bin():
    assert calibration_error([[np.log(19), 0], [900, 0]], [0, 1], bins=10) == pytest.approx(0.475)


def test_bins_are_closed_on_the_right_and_the_first_holds_zero():
    data = Reliability.from_confidences(np.array([0, 0.1, 0.3, 0.7, 1]), np.ones(5, bool), 10)
    assert data.images.tolist() == [2, 0, 1, 0, 0, 0, 1, 0, 0, 1]


@pytest.mark.parametrize("objective", ["ece", "nll"])
@pytest.mark.parametrize("temperature", [0.3, 1, 5])
def test_planted_temperatures_are_found(objective, temperature):
    assert fit_temperature(*sample_logits(temperature), objective) == pytest.approx(
        temperature, rel=0.05
    )


@pytest.mark.filterwarnings("ignore:The temperature")
@given(st.integers(0, 1000), st.floats(0.1, 10), st.integers(1, 30))
def test_a_fit_is_never_worse_than_no_scaling(seed, temperature, bins):
    data = sample_logits(temperature, 60, seed)
    by_ece, by_nll = fit_temperature(*data, bins=bins), fit_temperature(*data, "nll")
    assert calibration_error(*data, by_ece, bins) <= calibration_error(*data, bins=bins)
    assert Predictions(*data).compute_nll(by_nll) <= Predictions(*data).compute_nll(1)
    assert reliability(*data, by_ece, bins).images.sum() == 60


def test_a_bound_warns():
    logits, _ = sample_logits(1, 200)
    with pytest.warns(UserWarning, match="bound"):
        assert fit_temperature(logits, logits.argmin(1), "nll") == pytest.approx(100, rel=0.01)


@pytest.mark.parametrize(
    ("logits", "labels", "message"),
    [
        ([[0.2, 0.8]], [0], "probabilities"),
        ([[3.0]], [0], "single logit"),
        ([[3, np.inf]], [0], "infinite"),
        ([[3, 1]], [2], "numbered 0 to 1"),
        ([[3, 1]], [0.5], "integers"),
    ],
)
def test_bad_input_is_named(logits, labels, message):
    with pytest.raises(ValueError, match=message):
        calibration_error(logits, labels)


@pytest.mark.parametrize("scale", [0.3, 3, 30])
def test_float32_for_large_inputs_finds_the_same_temperature(monkeypatch, scale):
    generator = np.random.default_rng(0)
    logits = 4 * generator.normal(size=(3000, 100))
    labels = (logits + generator.gumbel(size=logits.shape)).argmax(axis=1)
    exact = fit_temperature(scale * logits, labels)
    monkeypatch.setattr("advcost.calibration.MAX_FLOAT64_LOGITS", 0)
    assert fit_temperature(scale * logits, labels) == pytest.approx(exact, rel=0.01)
