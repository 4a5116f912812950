from tests.updating.conftest import town as town
from tests.updating.test_update import assert_up_to_date, updated


def test_an_update_on_a_cluster_equals_one_here(town, pair, tmp_path, monkeypatch):
    monkeypatch.setattr("boundreg_dask.vectors.feature_batches.ROWS", 4)
    here = updated(town / "out", town / "old.gpkg", tmp_path / "here.gpkg", "--workers", 1)
    there = updated(town / "out", town / "old.gpkg", tmp_path / "there.gpkg", "--scheduler", pair.file)
    assert_up_to_date(there)
    assert there.to_wkb().equals(here.to_wkb())
