"""The placement model against the real scheduler. With -s it prints its tallies."""

import pytest

from rig.scheduler_trial import trial


@pytest.mark.parametrize(("nomad_program", "first"), [("nomad", 0), ("nomad", 250), ("nomad-oldest", 500)])
def test_the_model_never_approves_what_nomad_cannot_place(stage, first):
    stage.nomad_options = {"heartbeat_grace": "24h"}
    tally, wrong = trial(stage.nomad, range(first, first + 250))
    print(dict(sorted(tally.items())))
    assert wrong == []
    assert tally["drain approved, fitted"] > 80 and tally["drain refused, stranded work"] > 5
    assert tally["plan unjudged"] < tally["plan agrees"] / 20
    # Nomad packs in a random order, so any one case can need other nodes than the model's packing.
    orders = {int(key.split()[-1]): cases for key, cases in tally.items() if key.startswith("like nodes")}
    assert orders[0] >= 0.9 * sum(orders.values()) > 40
    assert min(orders) >= -1 and max(orders) <= 2
    assert sum(cases for surplus, cases in orders.items() if abs(surplus) <= 1) >= 0.96 * sum(orders.values())
