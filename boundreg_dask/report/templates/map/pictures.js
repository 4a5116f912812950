// The imagery and the score: the page's own pictures and, over them, any tiles that are served.
function svg(tag, attributes) {
  const made = document.createElementNS("http://www.w3.org/2000/svg", tag);
  for (const [name, value] of Object.entries(attributes)) made.setAttribute(name, value);
  return made;
}

// An SVG can turn or mirror a picture, which north up may need. It counts from its own corner, to keep its precision.
function picture([box, href], pane) {
  const bounds = boundsOf(box), corner = at(box.slice(0, 2)), [a, b, , d, e] = frame.plane;
  const holder = svg("svg", {viewBox: `0 0 ${bounds.getEast() - bounds.getWest()} ${bounds.getNorth() - bounds.getSouth()}`, preserveAspectRatio: "none"});
  const transform = `matrix(${[a, d, b, e, corner.lng - bounds.getWest(), bounds.getNorth() - corner.lat]})`;
  holder.append(svg("image", {href, transform, width: box[2] - box[0], height: box[3] - box[1], preserveAspectRatio: "none"}));
  return L.svgOverlay(holder, bounds, {pane});
}

function rasterLayer(name, pictures) {
  const group = L.layerGroup(pictures.map(one => picture(one, name)));
  if (!served?.[name]) return group;
  const tiles = L.tileLayer(`tiles/${name}/{z}/{x}/{y}`, {
    pane: name, tileSize: served.tile, bounds: scene, maxNativeZoom: 0, maxZoom: 9, updateWhenZooming: false,
    minZoom: pictures.length ? Math.min(0.26 - Math.log2(backdrop.reduction), -0.5) : -29,
  });
  let asked = false;
  tiles.on("loading", () => { asked = false; });
  tiles.on("tileerror", async ({tile}) => {  // a picture that fails does not say why
    if (asked) return;
    asked = true;
    const response = await ask(tile.src);
    if (response?.status === 204 && name === "image") byId("hint").textContent = "Zoom in for sharper imagery.";
  });
  return group.addLayer(tiles);
}

async function ask(url) {
  try {
    const response = await fetch(url);
    if (response.ok) return response;
    trouble(await response.text());
  } catch {
    trouble("The map is no longer served. Start boundreg-dask view again.");
  }
}

const marks = L.canvas({pane: "marks"});
const imageLayer = rasterLayer("image", backdrop.images), scoreLayer = rasterLayer("score", backdrop.scores);
if (!served?.image) for (const crop of crops) imageLayer.addLayer(picture(crop, "crops"));
const shading = {renderer: marks, interactive: false, color: "#ff8a00", weight: 1, dashArray: "4 4", fillOpacity: 0.12};
const unsureLayer = L.layerGroup(backdrop.unsure.map(box => L.polygon(corners(box), shading)));

const areaOf = ([left, top, right, bottom]) => (right - left) * (bottom - top);
const sparse = backdrop.sheets.length > 1 && backdrop.sheets.reduce((sum, box) => sum + areaOf(box), 0) < 0.1 * areaOf(frame.box);

// From afar, the parts of a sparse scene would be too small to see.
const partPins = L.layerGroup(!sparse ? [] : backdrop.sheets.map(box => (
  L.circleMarker(boundsOf(box).getCenter(), {radius: 9, color: "#fff", weight: 2, fillOpacity: 0.15, bubblingMouseEvents: false})
    .on("click", () => map.fitBounds(boundsOf(box)))
)));
map.on("zoomend", () => {
  byId("hint").textContent = "";
  const far = sparse && Math.sqrt(areaOf(backdrop.sheets[0])) * 2 ** map.getZoom() < 60;
  far ? partPins.addTo(map) : partPins.remove();
});
