// Ties the cloud, the camera and the renderer to the page. Names are only ever set as text.

const ARROW_STEP = 26; // CSS pixels between arrows
const byId = (id) => document.getElementById(id);
const css = (colour) => `rgb(${colour.join(", ")})`;

function decode(text) {
  const letters = atob(text);
  const bytes = new Uint8Array(letters.length);
  for (let i = 0; i < bytes.length; i++) bytes[i] = letters.charCodeAt(i);
  return bytes.buffer;
}

function element(tag, properties, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children);
  return made;
}

const cloud = JSON.parse(byId("cloud").textContent);
const xyz = new Float32Array(decode(cloud.xyz));
for (const layer of cloud.layers) {
  layer.values = new (layer.palette?.length > 256 ? Uint16Array : Uint8Array)(decode(layer.values));
  layer.arrows &&= new Int8Array(decode(layer.arrows));
}
const [canvas, cutSlider] = [byId("points"), byId("cut")];
const buttons = [...document.querySelectorAll("nav button")];
const camera = new Camera(canvas, cloud.half);
const rgba = new Uint8Array((xyz.length / 3) * 4);
const hiddenNames = new Set(); // by name, so that a class stays hidden from layer to layer
let layer, renderer, pending;

const pointSize = () => clamp(clamp(1.8 * cloud.spacing * camera.scale, 2, 24) * 2 ** byId("size").value, 1, 60);
const cutHeight = () => (cutSlider.valueAsNumber < cutSlider.max - 1e-4 ? cutSlider.valueAsNumber : 1e30);

// For each of `count` places, the front point that covers it, or -1. placeNear(x, y) gives [place, its x, its y].
function frontPoints(count, placeNear) {
  const [points, depths] = [new Int32Array(count).fill(-1), new Float32Array(count).fill(Infinity)];
  const [reach, cut] = [Math.max(pointSize() / 2, 3), cutHeight()];
  camera.project(xyz, (point, x, y, depth) => {
    const [place, px, py] = placeNear(x, y);
    if (Math.abs(x - px) > reach || Math.abs(y - py) > reach || depth >= depths[place]) return;
    if (rgba[4 * point + 3] && xyz[3 * point + 2] <= cut) [points[place], depths[place]] = [point, depth];
  });
  return points;
}

// On a grid of the screen, so that they can be read at any zoom.
function drawArrows() {
  const pen = Object.assign(byId("arrows"), { width: canvas.width, height: canvas.height }).getContext("2d");
  if (!layer.arrows) return;
  const [columns, rows] = [canvas.clientWidth, canvas.clientHeight].map((side) => Math.ceil(side / ARROW_STEP));
  const middle = (cell) => (Math.floor(cell) + 0.5) * ARROW_STEP;
  const [right, up] = camera.axes;
  const perUnit = (0.4 * ARROW_STEP) / 127; // vectors are stored as signed bytes
  pen.scale(devicePixelRatio, devicePixelRatio);
  frontPoints(columns * rows, (x, y) => {
    const [column, row] = [Math.floor(x / ARROW_STEP), Math.floor(y / ARROW_STEP)];
    return [row * columns + column, middle(column), middle(row)];
  }).forEach((point, place) => {
    if (point < 0) return;
    const [x, y] = [middle(place % columns), middle(place / columns)];
    const [dx, dy] = [dot(right, layer.arrows, 3 * point) * perUnit, -dot(up, layer.arrows, 3 * point) * perUnit];
    pen.moveTo(x - dx, y - dy);
    pen.lineTo(x + dx, y + dy);
    pen.moveTo(x + 0.35 * (dx + dy), y + 0.35 * (dy - dx));
    pen.lineTo(x + dx, y + dy);
    pen.lineTo(x + 0.35 * (dx - dy), y + 0.35 * (dy + dx));
  });
  Object.assign(pen, { lineWidth: 1.6, lineCap: "round", lineJoin: "round" }).stroke();
}

function redraw() {
  pending ??= requestAnimationFrame(() => {
    pending = null;
    renderer?.draw(camera, pointSize(), cutHeight(), layer.arrows ? 0.4 : 0);
    drawArrows();
  });
}

function recolour() {
  const { values, palette, names } = layer;
  const table = palette?.map((colour, row) => [...colour, hiddenNames.has(names[row]) ? 0 : 255]);
  for (let point = 0; point < xyz.length / 3; point++) {
    for (let i = 0; i < 4; i++) rgba[4 * point + i] = table ? table[values[point]][i] : i < 3 ? values[3 * point + i] : 255;
  }
  renderer?.setColours(rgba);
  redraw();
}

function legend() {
  if (layer.ends) {
    const ramp = element("div", { className: "ramp" });
    ramp.style.background = `linear-gradient(to right, ${layer.palette.slice(0, -1).map(css)})`;
    return [ramp, element("div", { className: "ends" }, ...layer.ends.map((end) => element("span", {}, end)))];
  }
  return layer.names.flatMap((name, row) => {
    if (!layer.counts[row]) return [];
    const box = element("input", { type: "checkbox", checked: !hiddenNames.has(name) });
    box.onchange = () => {
      hiddenNames[box.checked ? "delete" : "add"](name);
      recolour();
    };
    const swatch = element("span", { className: "swatch" });
    swatch.style.background = css(layer.palette[row]);
    const count = element("span", { className: "quiet" }, layer.counts[row].toLocaleString("en"));
    return element("label", {}, box, swatch, element("span", { className: "name" }, name), count);
  });
}

function show(index) {
  layer = cloud.layers[index];
  buttons.forEach((button, i) => button.setAttribute("aria-pressed", i === index));
  byId("note").textContent = layer.note;
  byId("legend").replaceChildren(...legend());
  recolour();
}

function centreOn({ offsetX, offsetY }) {
  const [point] = frontPoints(1, () => [0, offsetX, offsetY]);
  if (point < 0) return;
  camera.target = [...xyz.subarray(3 * point, 3 * point + 3)];
  byId("status").textContent = camera.target.map((v, i) => `${"xyz"[i]} ${(v + cloud.origin[i]).toFixed(3)}`).join(", ");
  redraw();
}

function look(azimuth, elevation) {
  camera.reset(azimuth, elevation);
  redraw();
}

function startRenderer() {
  const gl = canvas.getContext("webgl2", { antialias: false, depth: false });
  if (gl) renderer = new Renderer(gl, xyz);
  else byId("status").textContent = "This browser has no WebGL 2. Ask pb-jax view for a .png instead.";
}

startRenderer();
// A browser takes contexts away when a notebook shows many pages.
canvas.addEventListener("webglcontextlost", (event) => event.preventDefault());
canvas.addEventListener("webglcontextrestored", () => {
  startRenderer();
  recolour();
});
Object.assign(cutSlider, { min: -cloud.half[2], max: cloud.half[2], value: cloud.cut ?? cloud.half[2] });
cutSlider.oninput = byId("size").oninput = redraw;
byId("reset").onclick = () => look(cloud.azimuth, cloud.elevation);
byId("top").onclick = () => look(0, Math.PI / 2);
buttons.forEach((button, index) => (button.onclick = () => show(index)));
canvas.ondblclick = centreOn;
camera.listen(redraw);
new ResizeObserver(redraw).observe(canvas);
look(cloud.azimuth, cloud.elevation);
show(Math.max(cloud.layers.findIndex(({ title }) => ["Prediction", "Classes"].includes(title)), 0));
