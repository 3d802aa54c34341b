"""Dosing records, in which some rows are doses and not observations."""

import io

import numpy as np
import pandas
import pytest
from scipy.optimize import curve_fit

from bnode.client.spec_file import read_spec
from bnode.spec.document import merge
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
    "marks 3 observations as censored": RECORD.assign(CENS=(RECORD.TIME == 24).astype(int)),
    "data.variable: Column 'DVID'": TWO_KINDS,
}


@pytest.mark.parametrize("words", BEYOND)
def test_what_the_model_would_not_see_is_refused(words):
    assert words in refusal(saved(BEYOND[words]), JOB)


def test_observations_of_two_kinds_are_told_apart():
    roles = {"variable": "DVID", "value": "DV", "observe": {"C": "1"}}
    _, found = prepare(saved(TWO_KINDS), merge(JOB, {"data": roles}))
    assert found.observations.values.tolist() == RECORD.DV[TWO_KINDS.DVID == 1].tolist()
