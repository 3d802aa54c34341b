"""Dosing records, in which some rows are doses and not observations."""

import io

import numpy as np
import pandas
import pytest
from scipy.optimize import curve_fit

from bnode.client.spec_file import read_spec
from bnode.spec.document import merge
from bnode.spec.dynamics.job import SeriesSpec
from tests.data.uploading import FAULTS, fault
from tests.dynamics.jobs import SeriesJob, prepare, refusal

RECORD = pandas.read_csv(io.BytesIO(fault("dose_rows.csv")))
JOB = merge(read_spec(str(FAULTS / "dose_rows.yaml")), {"data": {"dataset": "mine"}})
IS_DOSE = RECORD.EVID == 1
MEASURED = RECORD.DV[~IS_DOSE].tolist()


def saved(record, **settings):
    return record.to_csv(index=False, **settings).encode()


def with_row(place, **cells):
    row = pandas.DataFrame([{"ID": 1, "AMT": 0, "DV": 0, "EVID": 0, "MDV": 0} | cells])
    return pandas.concat([RECORD[:place], row, RECORD[place:]])


def decay(times, volume, clearance):
    return 100 / volume * np.exp(-clearance / volume * times)


def test_the_volume_comes_from_the_observations_alone(tmp_path):
    document = merge(JOB, {"sampler": {"type": "nuts", "chains": 1}, "run": {"steps": 200}})
    job = SeriesJob(fault("dose_rows.csv"), document, tmp_path).run()
    assert len(job.measurements.observations.values) == 24
    (best, _), _ = curve_fit(decay, RECORD.TIME[~IS_DOSE], MEASURED, (10, 2))
    assert best == pytest.approx(10, rel=0.03)
    assert job.draws("V").mean() == pytest.approx(best, abs=0.05)


SAME = {
    "EVID alone": saved(RECORD.drop(columns="MDV")),
    "MDV alone": saved(RECORD.drop(columns="EVID")),
    "AMT alone": saved(RECORD.drop(columns=["EVID", "MDV"])),
    "lower case": saved(RECORD.rename(columns={"EVID": "evid", "MDV": "mdv"})),
    "nlmixr's codes": saved(RECORD.assign(EVID=101 * RECORD.EVID, CMT=2 - RECORD.EVID)),
    "dots": saved(RECORD.assign(AMT=RECORD.AMT[IS_DOSE], DV=RECORD.DV[~IS_DOSE]), na_rep="."),
    "a lost sample": saved(with_row(3, TIME=1.5, MDV=1)),
    "another event": saved(with_row(3, TIME=1.5, EVID=2)),
    "a sample before the dose": saved(with_row(0, TIME=0)),
    "a row commented out": saved(with_row(3, TIME=1.5, DV=99, C="C"), na_rep="."),
}


@pytest.mark.parametrize("kind", SAME)
def test_a_record_gives_the_same_series_however_it_marks_its_rows(kind):
    _, found = prepare(SAME[kind], JOB)
    assert found.observations.values.tolist() == MEASURED
    assert [(c.start, c.inputs["amt"].values[0]) for c in found.series] == [(0, 100)] * 3


def test_a_dose_with_no_value_is_no_replicate_of_the_sample_at_its_time():
    record = with_row(1, TIME=0, DV=10).drop(columns=["EVID", "MDV"])
    record = record.assign(DV=record.DV.where(record.AMT == 0), CMT=2 - (record.AMT > 0))
    _, found = prepare(saved(record, na_rep="."), JOB)
    assert found.observations.values.tolist() == [10, *MEASURED]


def test_a_sample_at_the_time_of_the_dose_and_below_it_counts():
    _, found = prepare(saved(with_row(1, TIME=0, DV=10)), JOB)
    assert (found.observations.values.tolist(), found.notes) == ([10, *MEASURED], ())
    assert found.series[0].inputs["amt"].values[0] == 100


def test_a_series_starts_at_its_dose_even_if_the_job_does_not_read_the_amount():
    _, found = prepare(saved(RECORD), {"data": {"series": "ID"}})
    assert (found.data.observe, found.observations.times[0]) == ({"DV": "DV"}, 0.5)
    assert "doses are not given to the model" in found.notes[0]


def test_an_amount_in_every_row_is_a_constant_of_its_series():
    record = RECORD[["ID", "TIME", "DV"]].assign(AMT=100)
    assert len(prepare(saved(record), JOB)[1].observations.values) == 27


TWO_KINDS = RECORD.assign(DVID=np.where(IS_DOSE, np.nan, 1 + (RECORD.TIME > 6)))
BEYOND = {
    "2 doses": with_row(5, TIME=5, AMT=100, EVID=1),
    "2 doses or resets": with_row(5, TIME=5, EVID=3),
    "1 after its start": with_row(0, TIME=-1),
    "repeated doses, by column 'ADDL'": RECORD.assign(ADDL=3 * RECORD.EVID, II=12 * RECORD.EVID),
    "steady state": RECORD.assign(SS=RECORD.EVID),
    "infusions": RECORD.assign(RATE=50 * RECORD.EVID),
    "marks 3 observations as censored": RECORD.assign(BLQ=(RECORD.TIME == 24).astype(int)),
    "a second limit": RECORD.assign(LIMIT=0),
    "data.variable: Column 'DVID'": TWO_KINDS,
}


@pytest.mark.parametrize("words", BEYOND)
def test_what_the_model_would_not_see_is_refused(words):
    assert words in refusal(saved(BEYOND[words]), JOB)


def test_observations_of_two_kinds_are_told_apart():
    roles = {"variable": "DVID", "value": "DV", "observe": {"C": "1"}}
    _, found = prepare(saved(TWO_KINDS), merge(JOB, {"data": roles}))
    assert found.observations.values.tolist() == RECORD.DV[TWO_KINDS.DVID == 1].tolist()


DOSED = {
    "data": {"observe": {"C": "DV"}},
    "model": {
        "states": {"gut": {"rate": "-gut"}, "blood": {"rate": "gut - blood"}},
        "quantities": {"C": "blood / 10"},
    },
}


def doses_of(record, series=0, **data):
    resolved, found = prepare(saved(record), merge(DOSED, {"data": data}))
    assert prepare(saved(record), resolved.spec.model_dump())[0].spec == resolved.spec
    unsaid = {"inputs": {}, "repeats": 0, "steady_state": False, "reset": False}
    dumped = (dose.model_dump(exclude_none=True) for dose in found.series[series].doses)
    return [{key: it for key, it in dose.items() if unsaid.get(key, ...) != it} for dose in dumped]


def dosed(**cells):
    return RECORD.assign(**{name: np.where(IS_DOSE, cell, 0) for name, cell in cells.items()})


FIRST = {"time": 0, "amount": 100, "state": "gut"}
STEADY = {"interval": 12, "steady_state": True}
READ = {
    "no compartment": (RECORD, {}),
    "a compartment": (dosed(CMT=2), {"state": "blood"}),
    "a named one": (RECORD.assign(CMT="blood"), {"state": "blood"}),
    "an old code": (dosed(EVID=201), {"state": "blood"}),
    "no code": (RECORD.assign(EVID=RECORD.EVID.where(~IS_DOSE)), {}),
    "a rate": (dosed(RATE=50), {"rate": 50}),
    "a duration": (dosed(DUR=2), {"duration": 2}),
    "both": (dosed(RATE=50, TINF=2), {"rate": 50}),
    "repeats": (dosed(ADDL=3, II=12), {"interval": 12, "repeats": 3}),
    "a steady state": (dosed(SS=1, II=12), STEADY | {"reset": True}),
    "an added one": (dosed(SS=2, II=12), STEADY),
    "a reset": (dosed(EVID=4), {"reset": True}),
}


@pytest.mark.parametrize("kind", READ)
def test_a_records_columns_are_found_by_name(kind):
    record, expected = READ[kind]
    assert doses_of(record) == doses_of(
        record.rename(columns=str.lower).rename(columns={"dv": "DV"})
    )
    assert doses_of(record) == [FIRST | expected]


UNSUPPORTED = {
    "Series '1' has, at TIME = 0, EVID 5, which replaces a state": dosed(EVID=5),
    "EVID 10101, which is not supported": dosed(EVID=10101),
    "SS 3, which is not supported": dosed(SS=3, II=12),
    "RATE -3, which is not supported": dosed(RATE=-3),
    "ADDL with no interval": dosed(ADDL=2),
    "SS with no interval": dosed(SS=1),
    "ADDL 1.5": dosed(ADDL=1.5, II=1),
    "AMT -99": dosed(AMT=-99),
    "compartment 3, of 2 states": dosed(CMT=3),
    "CMT 'liver', which is the name of no state": RECORD.assign(CMT="liver"),
    "switches a compartment off": dosed(CMT=-1),
    "ADM 2": dosed(ADM=2),
    "do not multiply to its AMT": dosed(RATE=5, DUR=2),
    "as RATE -2 does: give model.states.gut.dosing.duration": dosed(RATE=-2),
    "200,000 doses": dosed(ADDL=10**8, II=1e-6),
}


@pytest.mark.parametrize("words", UNSUPPORTED)
def test_a_code_that_is_not_supported_is_refused_by_name(words):
    assert words in refusal(saved(UNSUPPORTED[words]), DOSED)


def test_the_order_of_the_rows_says_whether_a_sample_came_before_its_dose():
    record = with_row(0, TIME=0, DV=0.1)
    record = pandas.concat([record[:2], record[:1].assign(DV=9), record[2:]])
    seen = prepare(saved(record), DOSED)[1].observations
    assert (seen.values[:2].tolist(), seen.ranks[:3].tolist()) == ([0.1, 9], [0, 1, 1])


def test_a_clock_that_starts_anew_at_a_reset_is_counted_on():
    crossover = RECORD.assign(ID=1, EVID=4 * RECORD.EVID)
    _, found = prepare(saved(crossover), DOSED)
    assert [dose.time for dose in found.series[0].doses] == [0, 24, 48]
    assert found.observations.values.tolist() == MEASURED
    assert found.observations.ranks.tolist() == np.repeat([1, 2, 3], 8).tolist()
    assert "starts anew" in found.notes[0]


def test_doses_in_a_block_of_their_own_are_the_same_doses():
    record = with_row(5, TIME=3, AMT=7, EVID=1)
    assert doses_of(record.sort_values("EVID", kind="stable")) == doses_of(record)


def test_listed_doses_replace_the_tables_and_may_be_for_one_series():
    listed = [{"amount": 5, "time": -2, "series": 2}, {"amount": 1, "state": "blood", "time": 3}]
    later = {"amount": 1, "state": "blood"}
    assert doses_of(RECORD, 0, doses=listed) == [later | {"time": 3}]
    assert doses_of(RECORD, 1, doses=listed) == [FIRST | {"amount": 5}, later | {"time": 5}]
    wrong = merge(DOSED, {"data": {"doses": [{"amount": 1, "series": 9}]}})
    assert "There is no series '9'" in refusal(saved(RECORD), wrong)


def test_a_spec_that_was_stored_without_doses_stays_without():
    resolved, _ = prepare(saved(RECORD), DOSED)
    stored = resolved.spec.model_dump()
    del stored["data"]["doses"]
    assert (resolved.spec.data.doses, SeriesSpec.model_validate(stored).data.doses) == ("table", [])


def test_no_censored_value_is_taken_for_an_exact_one():
    record = saved(TWO_KINDS.assign(CENS=(RECORD.TIME == 24) * 1))
    both = merge(DOSED, {"data": {"observe": {"C": 1, "gut": 2}}})
    assert prepare(record, both)[1].observations.sides.sum() == 3
    only_one = merge(both, {"data": {"censored": {"C": "CENS"}}})
    assert "marks 3 observations as censored" in refusal(record, only_one)
