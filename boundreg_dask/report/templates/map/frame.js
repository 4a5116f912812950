// The map, and the ways between the image's pixels, the map's plane, and coordinates.
const byId = id => document.getElementById(id);
const dataOf = id => JSON.parse(byId(id).textContent);
const [summary, served, backdrop, crops, data] = ["summary", "served", "backdrop", "crops", "data"].map(dataOf);
const {frame} = data;

const apply = ([a, b, c, d, e, f], [x, y]) => [a * x + b * y + c, d * x + e * y + f];
function solve([a, b, c, d, e, f], [u, v]) {
  const determinant = a * e - b * d;
  return [(e * (u - c) - b * (v - f)) / determinant, (a * (v - f) - d * (u - c)) / determinant];
}
function at(pixel) {
  const [east, south] = apply(frame.plane, pixel);
  return L.latLng(-south, east);
}
const pixelAt = point => solve(frame.plane, [point.lng, -point.lat]);
const corners = ([left, top, right, bottom]) => [[left, top], [right, top], [right, bottom], [left, bottom]].map(at);
const boundsOf = box => L.latLngBounds(corners(box));

function polynomial(coefficients, point) {
  const [x, y] = pixelAt(point).map((value, axis) => 2 * (value - frame.box[axis]) / (frame.box[axis + 2] - frame.box[axis]) - 1);
  const terms = Math.sqrt(coefficients.length), near = value => Math.max(-1.05, Math.min(1.05, value));
  return coefficients.reduce((sum, one, index) => sum + one * near(x) ** Math.floor(index / terms) * near(y) ** (index % terms), 0);
}
const metresPerUnit = point => polynomial(frame.metres, point);
const inCrs = point => apply(frame.transform, pixelAt(point)).map(value => value.toFixed(frame.decimals));
function inDegrees(point) {
  const inside = pixelAt(point).every((value, axis) => value >= frame.box[axis] && value <= frame.box[axis + 2]);
  if (!frame.degrees || !inside) return null;
  const [longitude, latitude] = frame.degrees.map(coefficients => polynomial(coefficients, point));
  return [latitude, L.Util.wrapNum(longitude, [-180, 180])].map(value => value.toFixed(6));
}

const scene = boundsOf(frame.box);
const map = L.map("map", {
  crs: L.extend({}, L.CRS.Simple, {distance: (one, other) => L.CRS.Simple.distance(one, other) * metresPerUnit(map.getCenter())}),
  minZoom: Math.min(0, Math.floor(Math.log2(100 / L.CRS.Simple.distance(scene.getNorthWest(), scene.getSouthEast())))),
  maxZoom: 5,
  zoomSnap: 0.25,
  attributionControl: false,
  fadeAnimation: false,
  renderer: L.canvas({tolerance: L.Browser.mobile ? 12 : 5, padding: 0.25}),
});
for (const [name, zIndex] of Object.entries({image: 100, crops: 150, score: 250, widths: 300, marks: 350})) {
  Object.assign(map.createPane(name).style, {zIndex, pointerEvents: "none"});
}

function element(tag, properties = {}, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children);  // strings stay text
  return made;
}

function trouble(message) {
  Object.assign(byId("trouble"), {textContent: message, hidden: false});
}

// The address holds the view as #zoom/x/y in the image's CRS, so it suits every page of the same image.
function viewFromAddress() {
  const numbers = location.hash.slice(1).split("/").map(parseFloat);
  const valid = numbers.length === 3 && numbers.every(Number.isFinite);
  if (valid) map.setView(at(solve(frame.transform, numbers.slice(1))), numbers[0], {animate: false});
  return valid;
}
function viewToAddress() {
  if (location.protocol === "about:") return;  // inside a notebook's frame
  history.replaceState(null, "", `#${[+map.getZoom().toFixed(2), ...inCrs(map.getCenter())].join("/")}`);
}
