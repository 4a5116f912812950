"""What the labelled places lack: other colours, films and lenses, the shadows of towers, and dirt roads.

Images here are (band, row, column) floats in about 0..1.
"""

import numpy as np
from PIL import Image, ImageDraw

from boundreg_dask.filters.smoothing import blur, radius


def recoloured(colours: np.ndarray, random: np.random.Generator) -> np.ndarray:
    """Normalisation undoes gains and offsets, so only hue, saturation and the tone curve are worth changing."""
    if len(colours) == 3:
        red, green, blue = colours
        kind = random.random()
        if kind < 0.08:  # grey or sepia, from a film of any sensitivity
            colours = np.tensordot(random.dirichlet([2, 3, 1]).astype(np.float32), colours, 1)[None].repeat(3, axis=0)
        elif kind < 0.16:  # infrared, red and green: leaves are bright in the first
            leafy = ((2 * green - red - blue) / (green + np.float32(0.05)) + random.uniform(-0.05, 0.1)).clip(0, 0.4)
            infrared = (red + green) * (np.float32(0.5) + random.uniform(1, 3) * leafy)
            colours = np.stack([infrared, red, green])
        elif kind < 0.19:
            colours = colours[random.permutation(3)]
        else:
            grey = np.full((3, 3), 1 / 3)
            hues = np.exp(random.normal(0, 0.35)) * (np.eye(3) + random.normal(0, 0.17, (3, 3))) @ (np.eye(3) - grey)
            colours = np.tensordot((grey + hues).astype(np.float32), colours, 1)
    exposed = (colours * np.float32(np.exp(random.normal(0, 0.15)))).clip(1e-3, 1.1)
    return np.exp(np.log(exposed) * np.float32(np.exp(random.normal(0, 0.3))))


def refocused(image: np.ndarray, random: np.random.Generator) -> np.ndarray:
    """Softer or sharper, and perhaps noisy."""
    if random.random() < 0.6:
        sigma = float(random.choice([0.7, 1.0, 1.4]))
        softness = np.float32(random.uniform(-1.2, 1))
        soft = np.stack([blur(np.pad(band, radius(sigma), "edge"), sigma) for band in image])
        image = image + softness * (soft - image)
    if random.random() < 0.2:
        noise = random.random(image.shape[1:], np.float32) - np.float32(0.5)
        image = image + noise * (random.uniform(0, 0.6) * image.std(axis=(1, 2), keepdims=True))
    return image


def with_shadows(colours: np.ndarray, random: np.random.Generator) -> None:
    """Darken some long, parallel patches in place, as towers do."""
    side, angle = colours.shape[1], random.uniform(0, np.pi)
    sun, canvas = np.array([np.cos(angle), np.sin(angle)]), Image.new("L", (side + 4, side + 4))
    for _ in range(random.integers(1, 10)):
        corner, wall, cast = random.uniform(0, side, 2), random.normal(0, 25, 2), sun * random.uniform(10, 90)
        outline = [corner, corner + wall, corner + wall + cast, corner + cast]
        ImageDraw.Draw(canvas).polygon([tuple(point) for point in outline], fill=1)
    light = random.uniform(0.25, 0.6) * np.linspace(1, random.uniform(1, 1.4), len(colours))  # the sky's is blue
    colours *= 1 - blur(np.asarray(canvas), 0.7) * (1 - light[:, None, None]).astype(np.float32)


def with_dirt_road(colours: np.ndarray, distance: np.ndarray, random: np.random.Generator) -> np.ndarray:
    """Draw a road of gravel, earth or sand across the image, in place. Returns the new distances from a line."""
    side, angle = len(distance), random.uniform(0, np.pi)
    y, x = (np.arange(side, dtype=np.float32) - np.float32(random.uniform(0.15, 0.85) * side) for _ in range(2))
    cosine, sine = np.float32(np.cos(angle)), np.float32(np.sin(angle))
    along, across = x * cosine + y[:, None] * sine, y[:, None] * cosine - x * sine
    pace, phase = np.float32(1 / random.uniform(25, 120)), np.float32(random.uniform(0, 7))
    swing = np.float32(random.uniform(0, 0.7) * (random.random() < 0.7))  # the steepest slope; many run straight
    turn = along * pace + phase
    away = np.abs(across - swing / pace * np.sin(turn)) / np.sqrt(1 + (swing * np.cos(turn)) ** 2)
    grain = blur(random.random((side + 10, side + 10), np.float32) - np.float32(0.5), 2.0) * np.float32(24)
    edge = (np.float32(random.uniform(1.8, 4.5)) - away + grain * random.uniform(0.1, 0.5)) / random.uniform(0.8, 2)
    cover = (edge + 0.5).clip(0, 1) * (random.uniform(0.6, 1) + grain * random.uniform(0, 0.12)).clip(0, 1)
    ground = float(colours[:, away < 12].mean())
    level = min(ground * random.uniform(1.25, 1.9) + 0.05, 1) if ground < 0.65 else ground * random.uniform(0.6, 0.85)
    warmth = random.uniform(0, 0.25) * np.linspace(1, -1, len(colours)) * (len(colours) > 1)
    colours += cover * ((level * (1 + warmth[:, None, None])).astype(np.float32) - colours)
    return np.minimum(distance, away)
