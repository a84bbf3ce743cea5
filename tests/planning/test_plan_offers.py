"""A plan is made without a back end, which then takes or declines its offers."""

import numpy as np

import semigemm as sg
from semigemm.planning.plan import Allocate, Choice, Free, Offer, settled

TAKEN, DECLINED = Allocate(()), Free(())


def offer(feature):
    return Offer(feature, None, lambda: [TAKEN, TAKEN], lambda: [DECLINED])


def test_offers_are_settled_inside_choices_too():
    choice = Choice(None, decide=None, branch=lambda feature: [offer(feature)])
    first, choice = settled([offer("signs"), choice], lambda offer: offer.feature == "in place")
    assert first is DECLINED
    assert [type(action) for action in choice.branch("in place")] == [Allocate, Allocate]
    assert [type(action) for action in choice.branch("signs")] == [Free]


def test_only_a_back_end_that_takes_the_offer_works_in_place():
    a, b = np.zeros((2, 9999, 8, 8))

    def steps(device):
        program = sg.compile("B[e,i,j] = A[e,i,k] * B[e,k,j]", device=device)
        return [step.name for step in program.explain(A=a, B=b).steps]

    assert steps("cuda") == ["the output"]
    assert steps("cpu") == ["the output", "write B"]
