"""Every file that a release has written loads, whole, with the numbers that it was saved with."""

import json
import zipfile

import pytest

import ascakit as ak
from ascakit._result import Result
from ascakit.design.whitened import WhitenedDesign
from ascakit.preprocess.step import Operation
from ascakit.storage import archive
from ascakit.storage.registry import KINDS
from kept_files import FOLDER, answers, fields, numbers, sums

VERSIONS = range(1, archive.version() + 1)
ADD_A_MIGRATION = (
    "What is stored has changed, and users' files must go on loading. If only an attribute was "
    "renamed, write old=new in its Kind. Otherwise update the Kind, add a migration to "
    "ascakit.storage.archive.UPGRADES, and run tests/kept_files.py for the new version."
)


def kept(version, part):
    return json.loads((FOLDER / f"version_{version}.json").read_text(encoding="utf-8"))[part]


def test_no_stored_class_has_changed_its_fields():
    assert {kind.name: kind.unaccounted for kind in KINDS if kind.unaccounted} == {}, (
        ADD_A_MIGRATION
    )
    assert fields() == kept(archive.version(), "fields"), ADD_A_MIGRATION


def test_every_result_and_step_has_one_kind():
    def leaves(cls):
        ours = [sub for sub in cls.__subclasses__() if sub.__module__.startswith("ascakit.")]
        return {leaf for sub in ours for leaf in leaves(sub)} or {cls}

    classes = {kind.cls for kind in KINDS}
    assert len(classes) == len({kind.name for kind in KINDS}) == len(KINDS)
    never_stored = {ak.preprocess.Function, ak.preprocess.Transformer, WhitenedDesign}
    assert (leaves(Result) | leaves(Operation)) - classes == never_stored, ADD_A_MIGRATION


def test_the_newest_file_holds_every_kind():
    with zipfile.ZipFile(FOLDER / f"version_{archive.version()}.ascakit") as file:
        records = json.loads(file.read("description.json"))["records"]
    assert {record["kind"] for record in records if "kind" in record} == set(fields())


@pytest.mark.parametrize("version", VERSIONS)
def test_a_kept_file_gives_its_numbers(version):
    results = ak.load(FOLDER / f"version_{version}.ascakit")
    found = {name: answers(result) for name, result in results.items()}
    for key, (size, ordered) in kept(version, "numbers").items():
        name, attribute = key.split(".")
        # What a loaded result computes on demand may differ in its last digits between machines.
        expected = pytest.approx([size, ordered], rel=0, abs=1e-6 * size + 1e-12)
        assert sums(numbers(found[name][attribute])) == expected, key
    for result in results.values():
        assert repr(result)
        assert result._repr_html_()


@pytest.mark.parametrize("version", VERSIONS)
def test_a_kept_model_has_its_labels_and_takes_new_calls(version, tmp_path):
    ak.save(ak.load(FOLDER / f"version_{version}.ascakit"), tmp_path / "again")
    results = ak.load(tmp_path / "again")
    model = results["asca"]
    assert model.variables.tolist() == ["λ", "β", "=δ", "12"]
    assert model.samples[3] == "prøve 3"
    assert model.marginal_means("B").index.tolist() == ["b2", "b0", "b1"]
    assert str(model.design.table["taken"].iloc[1]) == "2024-04-06 01:00:00+02:00"
    assert ak.viz.scores(model.sca("B"), test=results["test"]).collections
    for name in ["asca", "imputed", "censored", "weighted", "rm_asca", "limm_pca"]:
        assert ak.permutation_test(results[name], terms="B", n_permutations=99, rng=0).p_values[
            "B"
        ] == pytest.approx(0.01)
