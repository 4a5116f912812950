"""Every public call describes all its parameters, and has an example that works."""

import doctest
import importlib.util
import inspect
import re

import matplotlib
import pytest
from matplotlib import pyplot

import boundreg_dask
from boundreg_dask import plot
from boundreg_dask.demo.files import drawn_roads
from boundreg_dask.estimators import Network


def public_calls():
    exported = [getattr(boundreg_dask, name) for name in boundreg_dask.__all__]
    classes = boundreg_dask.CenterlineDetector, boundreg_dask.BoundaryDetector, Network
    members = [
        member
        for owner in (*classes, plot)
        for name, member in inspect.getmembers(owner, inspect.isfunction)
        if not name.startswith("_") and member.__module__ in {plot.__name__, *(one.__module__ for one in classes)}
    ]
    return list(dict.fromkeys([*filter(callable, exported), Network, *members]))


@pytest.fixture(scope="module")
def given(tmp_path_factory):
    """The folder of the examples, and the network that those of its methods use."""
    folder = tmp_path_factory.mktemp("examples")
    image, labels = drawn_roads(folder, 300)
    image, _ = image.rename(folder / "ortho.tif"), labels.rename(folder / "roads.gpkg")
    matplotlib.use("agg")
    roads = boundreg_dask.load("roads")
    yield folder, roads.trace(roads.predict(image))
    pyplot.close("all")


@pytest.mark.parametrize("call", public_calls(), ids=lambda call: call.__qualname__)
def test_the_docstring_is_whole_and_its_example_works(call, given, monkeypatch):
    text, (folder, network) = inspect.getdoc(call), given
    if call not in (Network, boundreg_dask.InputError):  # users do not make these
        headings = re.findall(r"^[\w*, ]+?(?= :|$)", text.partition("Parameters\n")[2], re.MULTILINE)
        assert set(inspect.signature(call).parameters) - {"self"} <= set(re.findall(r"\w+", " ".join(headings)))
    if call.__name__ == "learn_bank" and not importlib.util.find_spec("torch"):
        pytest.skip("it needs the extra `bank`")
    monkeypatch.chdir(folder)
    monkeypatch.setattr("boundreg_dask.training.autocontext.sparse_coding._STEPS", 3)  # the filters need not be good
    names = {"boundreg_dask": boundreg_dask, "plot": plot, "network": network}
    example = doctest.DocTestParser().get_doctest(text, names, call.__qualname__, None, 0)
    failed, tried = doctest.DocTestRunner(optionflags=doctest.ELLIPSIS).run(example)
    assert tried and not failed
