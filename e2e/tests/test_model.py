"""The placement model against the real scheduler. With -s it prints its tallies."""

import pytest

from rig.scheduler_trial import trial


@pytest.mark.parametrize("first", [0, 250])
def test_the_model_never_approves_what_nomad_cannot_place(stage, first):
    stage.nomad_options = {"heartbeat_grace": "24h"}
    tally, wrong = trial(stage.nomad, range(first, first + 250))
    print(dict(sorted(tally.items())))
    assert wrong == []
    assert tally["drain approved, fitted"] > 100 and tally["drain refused, stranded work"] > 5
