"""From numbered pixels to polygons that share their vertices, with straight sides and square corners."""
