"""The file: how it is written, and what is refused on the way in and on the way out."""

import hashlib
import io
import json
import os
import zipfile

import numpy as np
import pytest

import ascakit as ak
from ascakit.storage import archive
from storage_cases import assert_identical, study

Y, TABLE = study()
MODEL = ak.asca(Y, "A + np.log(dose)", TABLE)


@pytest.fixture
def path(tmp_path):
    ak.save(MODEL, tmp_path / "model")
    return tmp_path / "model"


def rewrite(path, name, change, compression=zipfile.ZIP_STORED):
    """Change one entry, and give the file a checksum that is right, as the docs define it."""
    with zipfile.ZipFile(path) as old:
        entries = {each: old.read(each) for each in old.namelist()}
    entries[name] = change(entries[name])
    with zipfile.ZipFile(path, "w", compression) as new:
        new.comment = bytes(64)
        for each, content in entries.items():
            new.writestr(each, content)
    head = path.read_bytes()[:-64]
    path.write_bytes(head + hashlib.sha256(head).hexdigest().encode())


def reword(path, old, new):
    def change(text):
        assert old.encode() in text
        return text.replace(old.encode(), new.encode())

    rewrite(path, "description.json", change)


def test_the_file_is_at_the_path_and_holds_only_json_and_arrays(path):
    assert list(path.parent.iterdir()) == [path]
    with np.load(path, allow_pickle=False) as file:
        description = json.loads(file["description.json"])
        arrays = [file[name] for name in file if name != "description.json"]
    assert (description["format"], description["version"]) == ("ascakit", archive.version())
    assert "ascakit." not in json.dumps(description)
    assert any(np.array_equal(array, Y) for array in arrays)
    whole = path.read_bytes()
    ak.save(MODEL, str(path))
    assert path.read_bytes() == whole


@pytest.mark.parametrize("error", [OSError("No space left on device"), KeyboardInterrupt()])
def test_a_failed_save_leaves_the_earlier_file(path, error, monkeypatch):
    def fail(*_, **__):
        raise error

    whole = path.read_bytes()
    monkeypatch.setattr(np, "save", fail)
    with pytest.raises(type(error)):
        ak.save(ak.asca(Y, "B", TABLE), path)
    assert path.read_bytes() == whole
    assert list(path.parent.iterdir()) == [path]


@pytest.mark.skipif(os.name == "nt", reason="needs links and modes")
def test_saving_again_keeps_a_link_and_the_permissions(path):
    link = path.with_name("latest")
    link.symlink_to(path)
    path.chmod(0o600)
    ak.save({"note": "new"}, link)
    assert link.is_symlink()
    assert (ak.load(path), path.stat().st_mode & 0o777) == ({"note": "new"}, 0o600)


def test_wrong_paths_get_clear_errors(tmp_path):
    with pytest.raises(ValueError, match="is a folder"):
        ak.save(MODEL, tmp_path)
    with pytest.raises(FileNotFoundError, match=r"no folder .*absent"):
        ak.save(MODEL, tmp_path / "absent" / "file")
    with pytest.raises(FileNotFoundError):
        ak.load(tmp_path / "absent")
    with pytest.raises(TypeError, match=r"save\(result, path\)"):
        ak.save("file", MODEL)


def halved(table):
    return table / 2


class Mine(ak.preprocess.Log):
    pass


@pytest.mark.parametrize(
    ("step", "name"),
    [(lambda x: x + 1, "lambda"), (halved, "halved"), (Mine(), "Mine"), (None, "MinMaxScaler")],
)
def test_a_step_that_is_code_is_refused_by_name(path, step, name):
    step = step or pytest.importorskip("sklearn.preprocessing").MinMaxScaler()
    whole, model = path.read_bytes(), ak.asca(Y, "A", TABLE, preprocess=["log", step])
    with pytest.raises(ValueError, match=f"entry 'fit': it holds the step '{name}'"):
        ak.save({"table": model.table, "fit": model}, path)
    assert path.read_bytes() == whole


@pytest.mark.parametrize(
    "code",
    ["I(dose - dose.mean())", "np.where(dose > 4, 1, -dose)", "cr(dose, df=3)", "C(Leaf.Side)"],
)
def test_arithmetic_in_a_formula_is_stored(code, path):
    model = ak.asca(Y, f"A + {code}", TABLE.assign(**{"Leaf.Side": TABLE["B"]}))
    ak.save(model, path)
    assert_identical(model, ak.load(path))


@pytest.mark.parametrize(
    ("fit", "formula", "part"),
    [
        (ak.asca, "A + I(dose.apply(np.log))", "apply"),
        (ak.asca, "A + I(np.cumsum(dose))", "cumsum"),
        (ak.rm_asca, "A + (np.cumsum(dose)|S)", "cumsum"),
    ],
)
def test_other_code_in_a_formula_is_refused_by_name(fit, formula, part, path):
    with pytest.raises(ValueError, match=f"the expression .*, whose '{part}' is code"):
        ak.save(fit(Y, formula, TABLE), path)


def test_a_formula_that_was_edited_to_hold_code_is_not_loaded(path, monkeypatch):
    monkeypatch.chdir(path.parent)
    reword(path, '"A + np.log(dose)"', "\"A + np.savetxt('made', dose)\"")
    with pytest.raises(ValueError, match="'savetxt' is code"):
        ak.load(path)
    assert list(path.parent.iterdir()) == [path]


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ('"version":1', '"version":99', "newer format, version 99.*Upgrade ascakit"),
        ('"version":1', '"version":0', "no version"),
        ('"kind":"asca"', '"kind":"pathlib.Path"', "something unknown"),
        ('"resampled":false', '"other":false', r"fields \['other', 'resampled'\]"),
    ],
)
def test_a_description_that_is_not_ours_is_refused(path, old, new, message):
    reword(path, old.replace("1", str(archive.version())), new)
    with pytest.raises(ValueError, match=message):
        ak.load(path)


def test_an_edit_without_a_new_checksum_is_refused(path):
    with zipfile.ZipFile(path, "a") as file:
        file.writestr("notes.txt", "added later")
    with pytest.raises(ValueError, match=r"damaged.*checksum"):
        ak.load(path)


def test_other_files_are_refused(path):
    np.savez(path.with_suffix(".npz"), values=Y)
    Y.to_pickle(path)
    for other in (path, path.with_suffix(".npz")):
        with pytest.raises(ValueError, match=r"not written by ascakit\.save"):
            ak.load(other)


@pytest.mark.parametrize(
    ("dtype", "shape", "message"),
    [("<f8", (10**6, 10**6), "size that it declares"), ("|O", (1,), "allow_pickle=False")],
)
def test_an_array_that_is_too_large_or_of_objects_is_not_read(path, dtype, shape, message):
    header = io.BytesIO()
    np.lib.format.write_array_header_1_0(
        header, {"descr": dtype, "fortran_order": False, "shape": shape}
    )
    rewrite(path, "arrays/0.npy", lambda _: header.getvalue() + bytes(8))
    with pytest.raises(ValueError, match=message):
        ak.load(path)


def test_entries_that_expand_are_not_read(path):
    rewrite(path, "arrays/0.npy", lambda _: bytes(10**6), zipfile.ZIP_DEFLATED)
    with pytest.raises(ValueError, match="declare a greater size"):
        ak.load(path)


@pytest.mark.parametrize("limit", ["MOST_BYTES", "MOST_DESCRIPTION_BYTES"])
def test_a_size_beyond_the_limit_is_neither_written_nor_read(path, limit, monkeypatch):
    monkeypatch.setattr(archive, limit, 1000)
    with pytest.raises(ValueError, match="beyond the limit of 1,000"):
        ak.load(path)
    with pytest.raises(ValueError, match="beyond the limit of 1,000"):
        ak.save(MODEL, path)


def test_migrations_run_in_order_on_older_files_only(tmp_path, monkeypatch):
    def appending(text):
        return lambda description, _: description["content"].append(text)

    for text in "ab":
        ak.save([], tmp_path / text)
        monkeypatch.setattr(archive, "UPGRADES", [*archive.UPGRADES, appending(text)])
    ak.save([], tmp_path / "c")
    assert [ak.load(tmp_path / name) for name in "abc"] == [["a", "b"], ["b"], []]
