import json
import pickle
import tracemalloc
import zipfile

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from common.config.site import SceneConfig
from common.errors import InputError
from fusion_server.models.model_file import load_model, save_model
from fusion_server.models.recipes import fit_to_scene, recipes_for
from fusion_server.scoring.align import fuse
from tests.support.scripted import bolting, calm, model_of


def scores(model):
    frames = list(fuse(dict.fromkeys(model.recipes, calm()[:5] + bolting()[:5]), 15))
    return [frame_score.score for frame_score in model.scorer().score(frames) if frame_score]


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    path = tmp_path_factory.mktemp("model") / "plaza.model"
    save_model(model_of("a", "b"), path)
    return path


def rewritten(saved, change):
    with np.load(saved) as archive:
        arrays = dict(archive)
    header = json.loads(arrays.pop("viewfuse_header").tobytes())
    change(header, arrays)
    path = saved.with_name("changed.npz")
    np.savez(path, viewfuse_header=np.frombuffer(json.dumps(header).encode(), np.uint8), **arrays)
    return path


def test_a_model_of_the_first_release_keeps_the_shape_of_its_pictures(saved, tmp_path):
    first = load_model(rewritten(saved, lambda header, _: header.pop("keeps_shape")))
    save_model(first, tmp_path / "again.model")
    scene = SceneConfig(cameras={view: {"source": f"{view}.mp4"} for view in "ab"})
    for model, keeps in ((load_model(tmp_path / "again.model"), True), (load_model(saved), False)):
        fitted = fit_to_scene(model, "x.model", "plaza", scene)
        assert [r.keeps_shape for r in recipes_for(scene, [fitted]).values()] == [keeps, keeps]


def test_a_model_scores_the_same_after_saving(saved):
    assert scores(load_model(saved)) == scores(model_of("a", "b")) != []
    assert load_model(saved).summary == model_of("a", "b").summary


@pytest.mark.parametrize("content", [b"", b"text", pickle.dumps({"a": 1}), b"PK\x03\x04" * 9])
def test_what_is_no_model_is_named(tmp_path, content):
    (tmp_path / "x.model").write_bytes(content)
    with pytest.raises(InputError, match=r"x\.model is damaged"):
        load_model(tmp_path / "x.model")


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda header, _: header.update(version=3), "newer viewfuse"),
        (lambda header, _: header["recipes"]["a"].update(version=99), "another recipe"),
        (lambda header, _: header["recipes"].pop("a"), "damaged"),
        (lambda _, arrays: arrays.update(code=np.array([print], object)), "damaged"),
    ],
)
def test_a_model_that_cannot_be_used_says_why(saved, change, message):
    with pytest.raises(InputError, match=message):
        load_model(rewritten(saved, change))


@settings(max_examples=200)
@given(st.integers(-2000, 2000) | st.integers(0), st.integers(1, 255), st.booleans())
def test_a_damaged_file_is_refused_or_scores_as_before(saved, place, flip, cut):
    data = bytearray(saved.read_bytes())
    data[place % len(data)] ^= flip
    path = saved.with_name("damaged.model")
    path.write_bytes(data[: place % len(data)] if cut else data)
    try:
        model = load_model(path)
    except InputError:
        return
    assert scores(model) == scores(model_of("a", "b"))


@settings(max_examples=200)
@given(
    st.integers(0, 99),
    st.sampled_from(
        [
            lambda a: a[1:],
            lambda a: a.ravel()[:1],
            lambda a: a * np.nan,
            lambda a: a * 0,
            lambda a: -a,
            lambda a: a.astype(str),
            lambda a: a[None],
        ]
    ),
)
@pytest.mark.filterwarnings("ignore::RuntimeWarning")
def test_a_whole_file_with_a_wrong_array_is_refused_or_scores_finitely(saved, number, spoil):
    def change(_, arrays):
        name = sorted(arrays)[number % len(arrays)]
        arrays[name] = spoil(np.atleast_1d(arrays[name]).astype(float))

    try:
        model = load_model(rewritten(saved, change))
    except InputError:
        return
    assert np.isfinite(scores(model)).all()


def scene(**cameras):
    return SceneConfig(cameras={name: {"source": "x", **rest} for name, rest in cameras.items()})


def test_a_supplied_model_still_fits_after_a_mask_was_drawn():
    config = scene(a={}, b={"masks": [[(0, 0), (1, 0), (0, 1)]]})
    assert list(fit_to_scene(model_of("a", "b"), "m", "plaza", config).recipes) == ["a", "b"]


def test_a_single_view_model_fits_any_single_camera():
    fitted = fit_to_scene(model_of("a"), "m", "plaza", scene(gate={"aim": 3}))
    assert (list(fitted.recipes), fitted.recipes["gate"].aim) == (["gate"], 3)
    assert scores(fitted) == scores(model_of("a"))


@pytest.mark.parametrize(
    ("config", "message"),
    [
        (scene(a={}, c={}), 'views a, b, but scene "plaza" has cameras a, c'),
        (
            SceneConfig(cameras={"a": "x", "b": "x"}, recipe={"width_px": 160}),
            "another recipe than plaza/a.*width_px",
        ),
    ],
)
def test_a_model_for_other_views_or_another_recipe_is_refused(config, message):
    with pytest.raises(InputError, match=message):
        fit_to_scene(model_of("a", "b"), "m", "plaza", config)


@pytest.mark.parametrize("method", [zipfile.ZIP_DEFLATED, zipfile.ZIP_BZIP2])
def test_an_entry_that_understates_its_size_is_not_unpacked(tmp_path, method):
    with zipfile.ZipFile(tmp_path / "bad.model", "w", method, compresslevel=1) as archive:
        archive.writestr("support.npy", bytes(40_000_000))
        archive.getinfo("support.npy").file_size = 100
    tracemalloc.start()
    try:
        with pytest.raises(InputError, match="is damaged"):
            load_model(tmp_path / "bad.model")
        assert tracemalloc.get_traced_memory()[1] < 20_000_000
    finally:
        tracemalloc.stop()
