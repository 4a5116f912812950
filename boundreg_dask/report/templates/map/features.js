// The lines, gaps, nodes and regions: how they are drawn and filtered.
function unpack(name, packed) {
  const features = Array.from({length: packed.count}, (_, row) => ({name, fields: packed.fields, row, paths: []}));
  let x = 0, y = 0, next = 0;
  packed.sizes.forEach((size, index) => {
    const path = Array.from({length: size}, () => {
      x += packed.steps[next++];
      y += packed.steps[next++];
      return at([x / packed.subpixels, y / packed.subpixels]);
    });
    if (size) features[packed.owners[index]].paths.push(path);
  });
  return features;
}
const valueOf = (feature, field) => feature.fields.find(([name]) => name === field)?.[1][feature.row];

function belongs(feature, {field, value}) {
  const own = valueOf(feature, field);
  return Array.isArray(value) ? own >= value[0] && own < value[1] : own === value;
}

const SHAPES = {
  regions: (feature, color) => L.polygon(feature.paths, {color, weight: 2, fillOpacity: 0.06}),
  // The first release did not say where on a line its gaps are.
  lines: (feature, color) => L.polyline(feature.paths, {color, weight: 2, dashArray: !data.layers.gaps && valueOf(feature, "bridged") ? "8 5" : null}),
  roads: (feature, color) => L.polyline(feature.paths, {color, weight: 2}),
  gaps: feature => L.polyline(feature.paths, {color: "#fff", weight: 4, dashArray: "4 4", lineCap: "butt"}),
  nodes: feature => L.circleMarker(feature.paths[0][0], {radius: 3, color: "#000", weight: 1, fillOpacity: 1,
    fillColor: valueOf(feature, "degree") === 1 ? "#ff2d87" : "#fff"}),
  crossings: feature => L.circleMarker(feature.paths[0][0], {radius: 8, color: "#fff", weight: 1.5, fillOpacity: 0}),
};

class Features {
  constructor(name, source, wanted = () => true) {
    Object.assign(this, {name, source, wanted, packed: data.layers[source], visible: true, least: 0, hidden: new Set()});
    this.group = L.layerGroup().addTo(map);
    this.measure = source === "roads" ? "support" : "confidence";
    this.partial = this.packed.count < this.packed.total || this.packed.simplified;
  }

  get own() { return this.unpacked ??= unpack(this.source, this.packed); }

  get all() { return (this.fetched ?? this.own).filter(feature => feature.paths.length && this.wanted(feature)); }

  categoryOf(feature) { return feature.category ??= this.packed.categories.find(one => belongs(feature, one)); }

  draw() {
    this.group.clearLayers();
    const passes = feature => !this.hidden.has(this.categoryOf(feature)) && !(valueOf(feature, this.measure) < this.least);
    this.shown = this.visible ? this.all.filter(passes) : [];
    // The first are the most doubtful, and are drawn on top.
    for (const feature of this.shown.toReversed()) {
      feature.shape ??= SHAPES[this.name](feature, this.categoryOf(feature)?.colour ?? "#fff")
        .on("click", event => { event.originalEvent.feature = feature; });
      this.group.addLayer(feature.shape);
    }
  }

  // Where the page holds only some, the server has all that are in sight. Returns whether anything changed.
  async follow() {
    if (!(served && this.partial && this.visible)) return false;
    const sight = map.getBounds(), turn = this.turn = {};
    if (this.fetchedFor?.contains(sight)) return false;
    const around = sight.pad(0.25);
    const {min, max} = L.bounds(["NorthWest", "NorthEast", "SouthWest", "SouthEast"].map(corner => pixelAt(around[`get${corner}`]())));
    const response = await ask(`features/${this.source}/${[min.y, min.x, max.y, max.x].map(Math.round).join("/")}`);
    const packed = response?.status === 200 ? await response.json() : null;
    if (turn !== this.turn || !(packed || this.fetched)) return false;
    this.fetched = packed && unpack(this.source, packed);
    this.fetchedFor = packed && !packed.simplified ? around : null;
    return true;
  }
}

const layers = Object.fromEntries(Object.keys(data.layers).map(name => [name, new Features(name, name)]));
if (layers.nodes) {
  layers.nodes.visible = false;
  const flags = data.layers.nodes.fields.find(([name]) => name === "crossing")?.[1];
  if (flags?.some(Boolean) && !layers.regions) layers.crossings = new Features("crossings", "nodes", feature => valueOf(feature, "crossing"));
}
if (layers.regions && layers.lines) layers.lines.visible = false;
if (layers.gaps) {
  if (!data.layers.gaps.total) delete layers.gaps;
  else layers.gaps.wanted = gap => layers.lines.visible && !filteredOut.has(valueOf(gap, "line"));
}

let filteredOut = new Set();  // the lines whose gaps are not drawn either
function drawFeatures() {
  for (const layer of Object.values(layers)) {
    layer.draw();
    if (layer.name !== "lines") continue;
    const shown = new Set(layer.shown);
    filteredOut = new Set(layer.visible ? layer.all.filter(line => !shown.has(line)).map(line => valueOf(line, "line")) : []);
  }
  drawWidths();
  map.fire("drawn");
}

async function followFeatures() {
  const changed = await Promise.all(Object.values(layers).map(layer => layer.follow()));
  if (changed.some(Boolean)) drawFeatures();
}

// A band as wide as the road is on the ground, once that is wider than its line.
const hasWidths = data.layers.lines?.fields.some(([name]) => name === "width");
const widthLayer = L.layerGroup(), bands = L.canvas({pane: "widths"});
function drawWidths() {
  if (!hasWidths) return;
  const perMetre = 2 ** map.getZoom() / metresPerUnit(map.getCenter()), sight = map.getBounds().pad(0.1);
  widthLayer.clearLayers();
  for (const line of layers.lines.shown) {
    const weight = valueOf(line, "width") * perMetre;
    if (weight > 4 && sight.intersects(line.shape.getBounds())) {
      widthLayer.addLayer(L.polyline(line.paths, {renderer: bands, interactive: false, weight, color: line.shape.options.color}));
    }
  }
}

// Lines and rings thin out from afar, or they would hide the imagery.
function weighLines() {
  const metres = metresPerUnit(map.getCenter()) / 2 ** map.getZoom(), weight = metres > 10 ? 1 : metres > 2.5 ? 1.5 : 2.25;
  for (const {shape} of layers.crossings?.shown ?? []) shape.setRadius(Math.min(8, 10 / metres)).setStyle({stroke: metres < 4});
  for (const [name, factor] of Object.entries({lines: 1, roads: 1, gaps: 1.6})) {
    for (const {shape} of layers[name]?.shown ?? []) {
      if (shape.options.weight !== weight * factor) shape.setStyle({weight: weight * factor});
    }
  }
}
