"""Every call that takes executor= gives the same result on threads, processes and a cluster."""

import multiprocessing
import os
from concurrent.futures import Executor, ProcessPoolExecutor, ThreadPoolExecutor
from dataclasses import fields
from functools import cache, partial
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import ascakit as ak
from local_cluster import client  # noqa: F401
from small_models import factorial, unbalanced_fit


def scaled(n_variables=6):
    return unbalanced_fit(n_variables, scale="auto")[2]


def wide():
    responses = np.random.default_rng(0).normal(size=(84, 90))
    return ak.asca(responses, "A", factorial(28, A=3), scale="auto")


def with_missing():
    responses, table, _ = unbalanced_fit()
    responses = np.array(responses)
    responses[[1, 9, 20], [0, 2, 3]] = np.nan
    return ak.asca(responses, "A * B", table, missing="impute")


def subjects(fit):
    table = factorial(1, S=10, T=3).assign(G=np.repeat(["g", "h"], 15))
    rng = np.random.default_rng(0)
    responses = rng.normal(size=(30, 4)) + rng.normal(size=(10, 4)).repeat(3, axis=0)
    return fit(responses, "G * T + (1|S)", table)


_DRAWS = {"n_resamples": 20, "rng": 1}
_STUDY = {"replicates": [3, 6], "n_repetitions": 6, "n_permutations": 39, "rng": 1}
CALLS = {
    "bootstrap": lambda: partial(ak.bootstrap, scaled(), "A", **_DRAWS),
    "bootstrap of subjects": lambda: partial(ak.bootstrap, subjects(ak.asca), "T", **_DRAWS),
    "stated power": lambda: partial(ak.power_curve, "A", {"A": 2}, effects={"A": 0.2}, **_STUDY),
    "power of a pilot": lambda: partial(ak.power_curve, scaled(), **_STUDY),
    "scores": lambda: partial(ak.cross_validated_scores, scaled(), "A", folds="loo"),
    "wide PLS": lambda: partial(ak.cross_validate, ak.anova_pls(wide(), "A", 2)),
    "PLS with gaps": lambda: partial(ak.cross_validate, ak.anova_pls(with_missing(), "A", 2), 6),
    "jackknife": lambda: partial(ak.jackknife, subjects(ak.rm_asca), "T", folds=2),
    "GLLR": lambda: partial(ak.gllr_test, subjects(ak.limm_pca), **_DRAWS),
}


class Counting(Executor):
    """Passes chunks on, and counts them. The worker that first gets chunk `fatal` is ended."""

    def __init__(self, executor, fatal=None, marker=None):
        self.executor, self.fatal, self.marker, self.count = executor, fatal, marker, 0

    def submit(self, function, *arguments):
        self.count += 1
        marker = self.marker

        # Local, so that it is sent by value: a worker cannot import this module.
        def die_once(*arguments):
            if not Path(marker).exists():
                Path(marker).write_text(str(os.getpid()))
                os._exit(1)
            return function(*arguments)

        return self.executor.submit(die_once if self.count == self.fatal else function, *arguments)


@cache
def serial(name):
    return CALLS[name]()()


def check_same(name, executor):
    result, expected = CALLS[name]()(executor=executor), serial(name)
    assert executor.count > 1
    assert repr(result) == repr(expected)
    for field in fields(expected):
        actual, wanted = getattr(result, field.name), getattr(expected, field.name)
        if isinstance(wanted, pd.DataFrame):
            pd.testing.assert_frame_equal(actual, wanted, check_exact=True)
        elif isinstance(wanted, dict):
            np.testing.assert_equal(actual, wanted)


@pytest.fixture(scope="module")
def processes():
    with ProcessPoolExecutor(2, multiprocessing.get_context("spawn")) as pool:
        yield pool


@pytest.mark.parametrize("name", CALLS)
def test_threads(name):
    with ThreadPoolExecutor(3) as pool:
        check_same(name, Counting(pool))


def test_batches_of_the_gllr_test_differ_and_keep_their_terms(monkeypatch):
    monkeypatch.setattr("ascakit.inference.gllr._BATCH_ENTRIES", 1000)
    test = CALLS["GLLR"]()
    with ThreadPoolExecutor(1) as pool:
        null = test(executor=(counting := Counting(pool))).null_distribution["G:T"]
    assert counting.count > 4
    assert len(set(null)) == 20
    np.testing.assert_array_equal(null, test(terms="G:T").null_distribution["G:T"])


@pytest.mark.parametrize("name", CALLS)
def test_processes(name, processes):
    check_same(name, Counting(processes))


@pytest.mark.parametrize("name", CALLS)
def test_cluster(name, client):  # noqa: F811
    check_same(name, Counting(client.get_executor()))


def test_a_workers_error_reads_as_in_this_process(client):  # noqa: F811
    table = factorial([1, 3, 3, 3], A=2, B=2)
    model = ak.asca(np.random.default_rng(0).normal(size=(10, 3)), "A * B", table)
    with pytest.raises(ValueError, match="cannot be cross-validated") as here:
        ak.cross_validated_scores(model, "A")
    with pytest.raises(ValueError, match="cannot be cross-validated") as there:
        ak.cross_validated_scores(model, "A", executor=client.get_executor())
    assert str(there.value) == str(here.value)


def test_a_client_is_told_of_its_executor(client):  # noqa: F811
    with pytest.raises(TypeError, match=r"not Client.*client.get_executor\(\)"):
        CALLS["bootstrap"]()(executor=client)


def test_a_worker_that_ends_mid_run_changes_nothing(client, tmp_path):  # noqa: F811
    before, marker = set(client.run(os.getpid).values()), tmp_path / "ended"
    check_same("bootstrap", Counting(client.get_executor(), fatal=6, marker=str(marker)))
    # Closing a cluster while it replaces a worker could leave that process behind.
    client.wait_for_workers(2, timeout=120)
    assert before - set(client.run(os.getpid).values()) == {int(marker.read_text())}
