"""Site names stay at the hub."""

from tests.samples import SMALL_FOREST, create_sample_table, create_serializing_federation
from vedette.federation.simulation import Conduct
from vedette.federation.wire import encode_message
from vedette.learn.fit import fit_model
from vedette.learn.model import Model
from vedette.learn.options import TrainingOptions


def test_no_site_name_is_in_the_model_file_or_in_a_request():
    names = [f"waterworks-{index}" for index in range(4)]
    tables = {name: create_sample_table(seed=index) for index, name in enumerate(names)}
    federation = create_serializing_federation(tables, conduct={names[3]: Conduct(dies_after=5)})
    model = fit_model(federation, TrainingOptions(**SMALL_FOREST, novelty=True))
    assert (model.training["sites"], list(model.training["left_out"])) == (names[:3], names[3:])
    model.training |= {"screened": {names[0]: "a reason"}, "history": [{"sites": {names[1]: {}}}]}

    requests = [encode_message(request) for request, _ in federation.transport.workers[names[0]].exchanges]
    assert b"waterworks" not in b"".join([model.to_bytes(), *requests])
    saved_again = Model.from_bytes(Model.from_bytes(model.to_bytes()).to_bytes())
    assert saved_again.training["site_count"] == 3
