"""Learning a bank from tiles of several places, in sittings that are each a checkpoint."""

import io
from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from upath import UPath

from boundreg_dask.autocontext.deep_bank import DeepBank
from boundreg_dask.autocontext.stored import deep_of, deep_parts
from boundreg_dask.parallel.workers import Workers, progress_bar
from boundreg_dask.storage.paths import write_whole
from boundreg_dask.training.bank.crops import Crops, load_place
from boundreg_dask.training.bank.descent import as_input, descend
from boundreg_dask.training.bank.designs import Design
from boundreg_dask.training.bank.freezing import freeze
from boundreg_dask.training.bank.network import Network
from boundreg_dask.training.checkpoints import checkpointed
from boundreg_dask.training.data.examples import Tile
from boundreg_dask.training.settings import Settings

_RANGE_BATCHES = 16


class Sitting(NamedTuple):
    name: str
    places: Sequence[Sequence[Tile]]
    batches: int
    teacher: DeepBank | None = None


def learn_banks(
    sittings: Sequence[Sitting],
    design: Design,
    settings: Settings,
    bands: int,
    light_bands: int,
    folder: UPath,
    workers: Workers,
) -> list[DeepBank]:
    """The bank after each sitting, of one network that goes on learning. PyTorch runs in this process alone."""
    if workers.client is None:
        torch.set_num_threads(workers.threads)
    torch.manual_seed(settings.seed)
    network, banks = Network(bands, design), []
    if design.imagenet:
        network.start_from_imagenet()
    for number, sitting in enumerate(sittings):
        weights = folder / f"sitting{number}.pt"

        def sit(sitting: Sitting = sitting, weights: UPath = weights, number: int = number) -> dict[str, Any]:
            places = [load_place(tiles, settings) for tiles in sitting.places]
            crops = Crops(places, design, settings, light_bands, settings.seed + number)
            with progress_bar(sitting.batches, sitting.name, workers.progress) as bar:
                descend(network, crops, sitting.batches, sitting.teacher, bar.update)
            torch.save(network.state_dict(), content := io.BytesIO())
            write_whole(weights, content.getvalue())
            return deep_parts(freeze(network, (as_input(crops.batch().images) for _ in range(_RANGE_BATCHES))))

        bank = deep_of(checkpointed(folder / f"sitting{number}.zip", sit))
        assert bank is not None
        network.load_state_dict(torch.load(io.BytesIO(weights.read_bytes()), weights_only=True))
        banks.append(bank)
    return banks
