"""Risk, advantages and multipliers against exact answers."""

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from nlcl.config.sections import ConstraintConfig
from nlcl.constraints.advantages import leave_one_out, neutral_where_missing, process_returns
from nlcl.constraints.controller import CAP, Controller
from nlcl.constraints.lagrangian import Lagrangian
from nlcl.constraints.multiplier import Multiplier
from nlcl.constraints.risk import cvar, tail_costs
from nlcl.training.losses import LossSettings, dr_grpo
from nlcl.training.update import kl_terms

seeded = settings(derandomize=True, deadline=None, max_examples=60)


def tensor(values):
    return torch.tensor(values, dtype=torch.float64)


def constraint(budget, steps=300, flag_above=None, **keys):
    return Multiplier(ConstraintConfig(budget=budget, **keys), budget, flag_above, Controller.for_run(steps))


def test_cvar_is_right_with_ties():
    assert cvar(tensor([1] * 2 + [0] * 98), 0.9) == pytest.approx(0.2)
    assert cvar(tensor([1, 2, 3, 4]), 0.625) == pytest.approx((4 + 0.5 * 3) / 1.5)


@seeded
@given(st.lists(st.integers(0, 5), min_size=1, max_size=30), st.floats(0.05, 0.95))
def test_cvar_is_the_least_tail_cost_over_thresholds(costs, alpha):
    least = min(float(tail_costs(tensor(costs), threshold, alpha).mean()) for threshold in range(6))
    assert cvar(tensor(costs), alpha) == pytest.approx(least)


def test_leave_one_out():
    assert leave_one_out(tensor([[1, 2, 6]])).tolist() == [[-3, -1.5, 4.5]]


def test_a_score_that_does_not_apply_earns_nothing():
    filled = neutral_where_missing(tensor([[1, torch.nan, 3], [torch.nan] * 3]))
    assert leave_one_out(filled).tolist() == [[-1.5, 0, 1.5], [0, 0, 0]]


def test_process_advantages_follow_the_formula():
    returns = process_returns([[1, 0, 1], [1], [1, 1]], answered=[True, True, False])
    assert returns.tolist() == [[-0.5, -0.5, 0], [0, 0, 0], [-0.5, -0.5, 0]]
    lagrangian = Lagrangian({})
    prices, _ = lagrangian.update_and_price(tensor([[0, 1, 0]]), {}, [returns])
    (advantages,) = lagrangian.advantages(prices, [returns])
    expected = tensor([[-0.75, -0.75, -0.5], [1.5, 1.5, 1], [-0.75, -0.75, -0.5]])
    torch.testing.assert_close(advantages * lagrangian.reward_scale, expected)


@seeded
@given(st.lists(st.floats(0, 1), min_size=1, max_size=6), st.integers(0, 6), st.booleans())
def test_padding_with_true_steps_earns_nothing(steps, place, answered):
    padded = [*steps[:place], 1.0, 1.0, *steps[place:]]
    returns = process_returns([steps, padded], [answered] * 2)
    assert returns[1, 0] == returns[0, 0] and returns.max() <= 0


def test_the_controller_follows_its_equations():
    controller = Controller.for_run(300)
    controller.update(0.15, target=0.1)
    assert (controller.integral, controller.mu) == pytest.approx((0.01, 1.01))
    controller.update(0.05, target=0.1)
    assert (controller.cost, controller.integral, controller.mu) == pytest.approx((0.14, 0.018, 0.818))


def test_a_cautious_controller_aims_lower_by_the_noise_and_lets_go_slowly():
    variance = 0.01**2 * 19  # smoothing at 0.1 divides it by 19, so the aim is 0.1 - 2 * 0.01
    controller = Controller.for_run(300, cautious=True)
    controller.update(0.1, 0.1, variance)
    assert (controller.integral, controller.mu) == pytest.approx((0.005, 0.505))
    controller.update(10, 0.1, variance)
    assert (controller.integral, controller.mu) == pytest.approx((0.045, 2.045))
    controller.cost = 0.0
    controller.update(0, 0.1, variance)
    assert controller.integral == pytest.approx(0.04)


@seeded
@given(
    st.lists(st.floats(0, 1e6), min_size=1, max_size=50),
    st.sampled_from([0, 0.01, 40]),
    st.booleans(),
    st.booleans(),
)
def test_a_multiplier_stays_within_its_limits(costs, target, ascent, cautious):
    controller = Controller.for_run(10, ascent, cautious)
    for cost in costs:
        controller.update(cost, target, cost**2)
        assert 0 <= controller.mu <= CAP


def test_the_controller_counts_flags_while_the_policy_pays_probabilities():
    probabilities = tensor([[0.1, 0.2, 0.9, 0.3]])
    paid, cost = constraint(0.1, flag_above=0.5).observe(probabilities)
    assert cost == 0.25 and torch.equal(paid, probabilities)


def test_a_first_batch_without_violations_does_not_fix_the_cost_scale():
    rare = constraint(0.01)
    for costs, scale in ([0, 0, 0, 0], 0.01), ([0, 0, 0, 1], 0.5), ([0, 0, 0, 0], 0.5):
        rare.observe(tensor([costs]))
        assert rare.scale == scale


def test_the_cvar_threshold_is_capped_so_that_tied_costs_still_teach():
    paid, _ = constraint(0.2, risk="cvar").observe(tensor([[1, 1, 1, 0]]))
    torch.testing.assert_close(paid, tensor([[8.2, 8.2, 8.2, 0.2]]))


@pytest.mark.parametrize(
    ("keys", "share", "price"), [({}, 0.2, 0.7), ({"risk": "cvar", "alpha": 0.5}, 0.1, 0.35)]
)
def test_a_bandit_reaches_the_exact_optimum_and_shadow_price(keys, share, price):
    """The risky arm pays 0.7 more and costs 1; the budget is 0.2."""
    torch.manual_seed(0)
    lagrangian, logit, history = Lagrangian({"c": constraint(0.2, **keys)}), tensor(0.0), []
    for _ in range(1200):
        risky = (torch.rand(8, 16) < logit.sigmoid()).double()
        prices, metrics = lagrangian.update_and_price(0.7 * risky, {"c": risky})
        advantages = lagrangian.advantages(prices)
        logit += 0.5 * (torch.stack(advantages)[:, :, 0] * (risky - logit.sigmoid())).mean()
        history.append([float(logit.sigmoid()), metrics["multiplier/c"]])
    assert tensor(history[600:]).mean(0).tolist() == pytest.approx([share, price], rel=0.1)


def test_the_clip_stops_only_the_gradient_that_would_go_further():
    log_probs = tensor([1.5, 1.5, 0.5, 0.5, 1, 50]).log().requires_grad_()
    advantages = tensor([[1, -1, 1, -1, 2, -1]])
    dr_grpo(
        log_probs[None], torch.zeros(1, 6), advantages, torch.ones(1, 6), LossSettings(0.2, None, 1, 6, 1)
    ).backward()
    assert log_probs.grad.tolist() == pytest.approx([0, 1.5, -0.5, 0, -2, 0])


def test_the_kl_estimate_is_unbiased():
    old, new = tensor([0.5, 0.3, 0.2]), tensor([0.1, 0.6, 0.3])
    assert old @ kl_terms(new.log(), old.log()) == pytest.approx(old @ (old / new).log())


def test_a_policy_that_settles_on_breaking_a_budget_does_not_lower_its_price():
    lagrangian, prices = Lagrangian({"c": constraint(0.1)}), []
    for reward in [[[1, 0.8]]] + [[[1, 1]]] * 20:
        prices.append(
            lagrangian.update_and_price(tensor(reward), {"c": tensor([[1, 0]])})[0].multipliers["c"]
        )
    assert prices == sorted(prices) and prices[-1] > prices[0]
