// Ties the cloud, the camera and the renderer to the page. Names are only ever set as text.

// The layers that a picked point's values are read from, and what each value is called.
const READOUT = {
  Classes: "Class",
  Truth: "True class",
  Prediction: "Predicted class",
  Confidence: "Confidence",
  Boundary: "Boundary",
};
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
const allLayers = [...cloud.layers, ...cloud.leftOut];
for (const layer of allLayers) {
  layer.values = new (layer.palette.length > 256 ? Uint16Array : Uint8Array)(decode(layer.values));
  layer.arrows &&= new Int8Array(decode(layer.arrows));
}
const titled = (title) => allLayers.find((layer) => layer.title === title);
const [canvas, cutSlider] = [byId("points"), byId("cut")];
const buttons = [...document.querySelectorAll("nav button")];
const camera = new Camera(canvas, cloud.half);
const rgba = new Uint8Array((xyz.length / 3) * 4);
const errors = titled("Errors");
// The rows of each legend that are switched off. They stay so from layer to layer.
const [hiddenClasses, hiddenErrors] = [new Set(), new Set()];
// What says which class a point has: the layer shown or, if that has no classes, the last one shown that had.
let classLayer = titled("Prediction") ?? titled("Classes") ?? titled("Truth");
let [layer, renderer, pending, picked] = [null, null, null, -1];

const pointSize = () => clamp(clamp(1.8 * cloud.spacing * camera.scale, 2, 24) * 2 ** byId("size").value, 1, 60);
const position = (point) => [...xyz.subarray(3 * point, 3 * point + 3)];

// The height to cut at, as text in the cloud's own coordinates, or null. The cut is made at exactly what is shown.
function cutHeight() {
  if (cutSlider.valueAsNumber >= cloud.half[2] * (1 - 1e-6)) return null;
  const digits = clamp(Math.ceil(-Math.log10(cloud.half[2] / 100)), 2, 6);
  return (cutSlider.valueAsNumber + cloud.origin[2]).toFixed(digits);
}

function redraw() {
  pending ??= requestAnimationFrame(() => {
    pending = null;
    if (!renderer) return;
    const arrows = layer.arrows ? chooseArrows(camera, layer.arrows, renderer.pointsOnScreen(camera, pointSize())) : [];
    renderer.draw(camera, pointSize(), layer.arrows ? 0.4 : 0);
    const pen = Object.assign(byId("overlay"), { width: canvas.width, height: canvas.height }).getContext("2d");
    pen.scale(devicePixelRatio, devicePixelRatio);
    drawArrows(pen, arrows);
    if (picked < 0) return;
    const place = camera.project(position(picked));
    drawMark(pen, place, pointSize() / 2 + 7);
    byId("readout").classList.toggle("above", place[1] > canvas.clientHeight / 2); // so that it never covers the mark
  });
}

// Colours the points and hides those that are cut or switched off, then brings every count up to date.
function update() {
  const { values, palette } = layer;
  const height = cutHeight();
  const cut = height === null ? Infinity : Math.fround(height - cloud.origin[2]);
  // A legend counts what its own boxes hide too, so that it tells what ticking them would show.
  const [classCounts, errorCounts] = [classLayer, errors].map((each) => each?.names.map(() => 0));
  for (let point = 0; point < xyz.length / 3; point++) {
    const [ownClass, ownError] = [classLayer?.values[point], errors?.values[point]];
    const below = xyz[3 * point + 2] <= cut;
    const classShown = below && !hiddenClasses.has(ownClass);
    const errorShown = below && !hiddenErrors.has(ownError);
    if (classLayer && errorShown) classCounts[ownClass]++;
    if (errors && classShown) errorCounts[ownError]++;
    for (let i = 0; i < 3; i++) rgba[4 * point + i] = palette.length ? palette[values[point]][i] : values[3 * point + i];
    rgba[4 * point + 3] = classShown && errorShown ? 255 : 0;
  }
  byId("height").textContent = height === null ? "off" : `${height} m`;
  showCounts("classes", classCounts);
  showCounts("errors", errorCounts);
  if (errors) showErrorShare(...errorCounts.map((count, row) => (hiddenErrors.has(row) ? 0 : count)));
  renderer?.setColours(rgba);
  pick(rgba[4 * picked + 3] ? picked : -1);
}

function showCounts(id, counts) {
  for (const count of byId(id).querySelectorAll(".count")) count.textContent = counts[count.row].toLocaleString("en");
}

function showErrorShare(right, wrong) {
  const [labelled, share] = [right + wrong, (100 * wrong) / (right + wrong)];
  byId("share").textContent = labelled
    ? `${share.toFixed(1)}% of the ${labelled.toLocaleString("en")} labelled points shown are wrong`
    : "No labelled point is shown";
}

// A box for each category that occurs in the layer `source`, or is switched off.
function legend(source, hidden) {
  const present = new Set(source.values);
  const boxes = source.names.flatMap((name, row) => {
    if (!present.has(row) && !hidden.has(row)) return [];
    const box = element("input", { type: "checkbox", checked: !hidden.has(row) });
    box.onchange = () => {
      hidden[box.checked ? "delete" : "add"](row);
      update();
    };
    // Colours are shown only where the picture has them.
    const swatch = element("span", { className: "swatch", hidden: source !== layer });
    swatch.style.background = css(source.palette[row]);
    const count = element("span", { className: "quiet count", row });
    return element("label", {}, box, swatch, element("span", { className: "name" }, name), count);
  });
  return [element("div", { className: "quiet" }, READOUT[source.title] ?? source.title), ...boxes];
}

function colourScale() {
  const ramp = element("div", { className: "ramp" });
  ramp.style.background = `linear-gradient(to right, ${layer.palette.slice(0, -1).map(css)})`;
  return [ramp, element("div", { className: "ends" }, ...layer.ends.map((end) => element("span", {}, end)))];
}

function show(index) {
  layer = cloud.layers[index];
  if (layer.byClass) classLayer = layer.arrows ? titled("Prediction") : layer;
  buttons.forEach((button, i) => button.setAttribute("aria-pressed", i === index));
  byId("note").textContent = layer.note;
  byId("arrow-key").hidden = !layer.arrows;
  byId("scale").replaceChildren(...(layer.ends ? colourScale() : []));
  byId("errors").replaceChildren(...(layer === errors || hiddenErrors.size ? legend(errors, hiddenErrors) : []));
  byId("classes").replaceChildren(...(classLayer ? legend(layer.byClass ? layer : classLayer, hiddenClasses) : []));
  update();
}

// Marks a point and tells its values; -1 clears both.
function pick(point) {
  picked = point;
  const rows = [];
  if (point >= 0) {
    for (const [title, name] of Object.entries(READOUT)) {
      const source = titled(title);
      const value = source?.values[point]; // a class, or whole percent; above 100 for NaN
      if (source) rows.push([name, source.byClass ? source.names[value] : value > 100 ? "none" : (value / 100).toFixed(2)]);
    }
    rows.push(["x, y, z (m)", position(point).map((value, i) => (value + cloud.origin[i]).toFixed(3)).join(", ")]);
  }
  byId("readout").replaceChildren(...rows.flatMap(([name, value]) => [element("dt", {}, name), element("dd", {}, value)]));
  redraw();
}

// The point under the pointer or, in a gap between points, the nearest within a cursor's or a finger's reach.
function pointNear({ offsetX, offsetY, pointerType }) {
  const pointAt = renderer?.pointsOnScreen(camera, pointSize()) ?? (() => -1);
  const reach = pointerType === "mouse" ? 5 : 14;
  let [nearest, gap] = [-1, reach];
  for (let dy = -reach; dy <= reach; dy++) {
    for (let dx = -reach; dx <= reach; dx++) {
      const point = pointAt(offsetX + dx, offsetY + dy);
      if (point >= 0 && Math.hypot(dx, dy) < gap) [nearest, gap] = [point, Math.hypot(dx, dy)];
    }
  }
  return nearest;
}

function look(azimuth, elevation) {
  camera.reset(azimuth, elevation);
  redraw();
}

function startRenderer() {
  const gl = canvas.getContext("webgl2", { antialias: false, depth: false });
  if (gl) renderer = new Renderer(gl, xyz);
  else byId("hint").textContent = "This browser has no WebGL 2. Ask pb-jax view for a .png instead.";
}

startRenderer();
// A browser takes contexts away when a notebook shows many pages.
canvas.addEventListener("webglcontextlost", (event) => event.preventDefault());
canvas.addEventListener("webglcontextrestored", () => {
  startRenderer();
  update();
});
Object.assign(cutSlider, { min: -cloud.half[2], max: cloud.half[2], value: cloud.cut ?? cloud.half[2] });
cutSlider.oninput = update;
byId("size").oninput = redraw;
byId("reset").onclick = () => look(cloud.azimuth, cloud.elevation);
byId("top").onclick = () => look(0, Math.PI / 2);
buttons.forEach((button, index) => (button.onclick = () => show(index)));
canvas.ondblclick = () => {
  if (picked >= 0) camera.target = position(picked);
  redraw();
};
document.onkeydown = ({ key }) => key === "Escape" && pick(-1);
camera.listen(redraw, (event) => pick(pointNear(event)));
new ResizeObserver(redraw).observe(canvas);
look(cloud.azimuth, cloud.elevation);
show(Math.max(cloud.layers.findIndex(({ title }) => ["Prediction", "Classes"].includes(title)), 0));
