// The controls: layers and filters, the card of a click, the tour of the places, and the keys.
const count = number => number.toLocaleString("en");

function checkbox(parent, name, label, checked, change, colour) {
  const input = element("input", {type: "checkbox", name, checked, onchange: () => change(input.checked)});
  const swatch = colour ? [element("span", {className: "swatch", style: `background: ${colour}`})] : [];
  return parent.appendChild(element("label", {}, input, ...swatch, label));
}

function plainControl(name, label, layer, checked) {
  const show = wanted => wanted ? layer.addTo(map) : layer.remove();
  checkbox(byId("layers"), name, label, checked, show);
  show(checked);
}

function amount(features) {
  const metres = features.reduce((sum, feature) => sum + (valueOf(feature, "length") ?? 0), 0);
  return count(features.length) + (metres && features[0].name !== "roads" ? ` · ${count(+(metres / 1000).toFixed(1))} km` : "");
}

let pending;
function redraw() {
  cancelAnimationFrame(pending);
  pending = requestAnimationFrame(() => { drawFeatures(); followFeatures(); });
}

function featureControl(layer, label, colour) {
  const inner = element("div", {className: "inner", hidden: !layer.visible});
  const head = checkbox(byId("layers"), layer.name, label, layer.visible, wanted => {
    layer.visible = wanted;
    inner.hidden = !wanted;
    redraw();
  }, colour);
  const rows = layer.packed.categories.map(category => checkbox(inner, category.label.split(":")[0], category.label, true, wanted => {
    wanted ? layer.hidden.delete(category) : layer.hidden.add(category);
    redraw();
  }, category.colour));
  if (rows.length) {
    const least = element("output", {}, "0.00");
    const slider = element("input", {type: "range", name: `least-${layer.name}`, min: 0, max: 1, step: 0.01, value: 0, oninput() {
      layer.least = slider.valueAsNumber;
      least.textContent = layer.least.toFixed(2);
      redraw();
    }});
    inner.append(element("label", {}, `${layer.measure} from`, slider, least));
    byId("layers").append(inner);
  }
  map.on("drawn", () => {
    head.dataset.count = layer.visible ? amount(layer.shown) : "";
    rows.forEach((row, index) => {
      row.dataset.count = amount(layer.shown.filter(feature => feature.category === layer.packed.categories[index]));
    });
  });
}

const LABELS = {
  regions: ["Regions"], lines: ["Lines"], roads: ["Roads"], gaps: ["Gaps bridged", "repeating-linear-gradient(90deg, #fff 0 4px, #555 0 7px)"],
  crossings: ["Crossings: may be flyovers"], nodes: ["Junctions and ends"],
};
for (const [name, label] of Object.entries(LABELS)) if (layers[name]) featureControl(layers[name], ...label);
if (hasWidths) plainControl("widths", "Widths", widthLayer, true);
if (backdrop.unsure.length) plainControl("unsure", "Where the model is unsure", unsureLayer, summary.doubt === "unsure");
const hasImage = imageLayer.getLayers().length > 0;
if (scoreLayer.getLayers().length) plainControl("score", "Score", scoreLayer, !hasImage);
if (hasImage) plainControl("image", "Imagery", imageLayer, true);

// The card: a point's coordinates, and the attributes of the feature there.
const UNITS = {length: " m", width: " m", area: " m²"};
const halo = L.layerGroup().addTo(map);

function copyButton(text) {
  return element("button", {title: "Copy", async onclick() {
    getSelection().selectAllChildren(this);
    const copied = await navigator.clipboard?.writeText(text).then(() => true, () => false) || document.execCommand("copy");
    byId("hint").textContent = copied ? "Copied." : "Press Ctrl-C to copy.";
  }}, text);
}

function inspect(point, feature) {
  const row = (name, value) => element("tr", {}, element("th", {}, name), element("td", {}, value));
  const own = feature?.name === "roads" ? ["status", "support", "shift"] : [], units = own.length ? {shift: " m"} : UNITS;
  const fields = (feature?.fields ?? []).toSorted(([one], [other]) => own.includes(other) - own.includes(one));
  byId("attributes").replaceChildren(...fields.filter(([, values]) => values[feature.row] !== null).map(([name, values]) => (
    row(name, `${values[feature.row]}${Object.hasOwn(units, name) ? units[name] : ""}`)
  )));
  const degrees = inDegrees(point);
  byId("coordinates").replaceChildren(
    row(frame.crs, copyButton(inCrs(point).join(", "))), ...degrees ? [row("lat, lon", copyButton(degrees.join(", ")))] : [],
  );
  byId("kind").textContent = feature ? feature.name.replace(/s$/, "") : "point";
  byId("card").hidden = false;
  const style = {renderer: marks, interactive: false, color: "#fff", opacity: 0.55, weight: 10, fill: false};
  halo.clearLayers().addLayer(feature?.paths[0].length > 1 ? L.polyline(feature.paths, style) : L.circleMarker(point, {...style, radius: 13, weight: 4}));
}

function closeCard() {
  byId("card").hidden = true;
  halo.clearLayers();
}

function inspectCentre() {
  const point = map.latLngToLayerPoint(map.getCenter());
  const lines = ["lines", "roads"].flatMap(name => layers[name]?.shown ?? []);
  inspect(map.getCenter(), lines.find(line => line.shape.closestLayerPoint(point)?.distance < 12));
}

// The tour
let current = -1, part = 0;
const placeButtons = data.places.map((place, index) => element("button", {onclick: () => visit(index)}, place.text));

function visit(index) {
  if (!data.places.length) return;
  placeButtons[current]?.removeAttribute("aria-current");
  current = (index + data.places.length) % data.places.length;
  const {x, y, text, layer, row} = data.places[current], half = data.sight / 2;
  map.fitBounds(boundsOf([x - half, y - half, x + half, y + half]), {animate: false});
  inspect(at([x, y]), layers[layer]?.own[row]);
  byId("place").replaceChildren(element("b", {}, `${count(current + 1)} of ${count(data.places.length)}`), ` ${text}`);
  placeButtons[current].setAttribute("aria-current", "true");
}

const showWhole = bounds => map.fitBounds(bounds, {animate: false, padding: [12, sparse ? 64 : 12]});
const fit = () => showWhole(scene);
const showPart = index => showWhole(boundsOf(backdrop.sheets[part = index % backdrop.sheets.length]));
const KEYS = {
  n: () => visit(current + 1),
  p: () => visit(Math.max(current, 0) - 1),
  f: fit,
  g: () => sparse && showPart(part + 1),
  h: () => byId("map").classList.toggle("bare"),
  s: () => document.querySelector("[name=score]")?.click(),
  c() {
    if (byId("card").hidden) inspectCentre();
    document.querySelector("#coordinates button").click();
  },
  enter: event => event.target === byId("map") && inspectCentre(),
  escape: closeCard,
};
document.addEventListener("keydown", event => {
  if (!(event.ctrlKey || event.metaKey || event.altKey)) KEYS[event.key.toLowerCase()]?.(event);
});
for (const [id, action] of Object.entries({next: KEYS.n, previous: KEYS.p, "next-part": KEYS.g, close: closeCard})) byId(id).onclick = action;

byId("places").append(...placeButtons.map(button => element("li", {}, button)));
byId("place").textContent = `${count(data.places.length)} ${data.places.length === 1 ? "place" : "places"} to check, the worst first`;
byId("tour").hidden = byId("listing").hidden = !data.places.length;
byId("parts").hidden = !sparse;
if (crops.length) byId("cropped")?.removeAttribute("hidden");
const wholeCrop = crops.length === 1 && areaOf(crops[0][0]) >= areaOf(frame.box);
if (served?.image || wholeCrop) for (const note of document.querySelectorAll(".still")) note.hidden = true;
if (served?.note) trouble(served.note);
if (served && byId("limits")) byId("limits").textContent = "From afar, only some of the features are drawn. Zoom in for all of them.";

const fitButton = element("a", {href: "#", id: "fit", role: "button", title: "Fit the scene (F)", ariaLabel: "Fit the scene"}, "Fit");
L.DomEvent.on(fitButton, "click", L.DomEvent.stop).on(fitButton, "click", fit).disableClickPropagation(fitButton);
map.zoomControl.getContainer().append(fitButton);
if (frame.north) {
  const north = element("div", {id: "north", className: "leaflet-bar", title: "North is up"}, "▲", element("br"), "N");
  Object.assign(L.control({position: "topleft"}), {onAdd: () => north}).addTo(map);
}
L.control.scale({imperial: false, maxWidth: 120}).addTo(map);

const showPointer = point => { byId("pointer").textContent = `${inCrs(point).join(", ")} · ${frame.crs}`; };
map.on("mousemove", event => showPointer(event.latlng));
map.on("click", event => inspect(event.latlng, event.originalEvent.feature));
map.on("drawn zoomend", weighLines);

function start() {
  if (!viewFromAddress()) sparse ? showPart(0) : fit();
  drawFeatures();
  const moved = () => { showPointer(map.getCenter()); drawWidths(); followFeatures(); };
  moved();
  map.on("moveend", moved).on("moveend", viewToAddress);
  addEventListener("hashchange", viewFromAddress);
  if (top === self) byId("map").focus();
}

// Inside a notebook, the page has no size yet when it loads.
let started = false;
function resized() {
  if (!byId("map").clientWidth || !byId("map").clientHeight) return;
  map.invalidateSize();
  if (!started) start();
  started = true;
}
resized();
new ResizeObserver(resized).observe(byId("map"));
