// A parallel projection that orbits a target, with z up. Lengths are metres from the cloud's origin, or CSS pixels.

const dot = (a, b, at = 0) => a[0] * b[at] + a[1] * b[at + 1] + a[2] * b[at + 2];
const clamp = (value, low, high) => Math.min(Math.max(value, low), high);

class Camera {
  constructor(canvas, half) {
    this.canvas = canvas;
    this.half = half; // of the box that the view is fitted to
  }

  reset(azimuth, elevation) {
    Object.assign(this, { azimuth, elevation, target: [0, 0, 0], zoom: 1 });
    // Half of what the box spans across and up the screen. Kept, so that orbiting does not zoom.
    this.span = this.axes.slice(0, 2).map((axis) => Math.max(dot(axis.map(Math.abs), this.half), 1e-3));
  }

  // Unit vectors to the right of the screen, up it, and into it.
  get axes() {
    const [sa, ca] = [Math.sin(this.azimuth), Math.cos(this.azimuth)];
    const [se, ce] = [Math.sin(this.elevation), Math.cos(this.elevation)];
    return [[ca, -sa, 0], [sa * se, ca * se, ce], [sa * ce, ca * ce, -se]];
  }

  // Pixels per metre.
  get scale() {
    const { clientWidth, clientHeight } = this.canvas;
    return 0.48 * this.zoom * Math.min(clientWidth / this.span[0], clientHeight / this.span[1]);
  }

  orbit(dx, dy) {
    this.azimuth += dx / 150;
    this.elevation = clamp(this.elevation + dy / 150, -Math.PI / 2, Math.PI / 2);
  }

  pan(dx, dy) {
    const { axes: [right, up], scale } = this;
    this.target = this.target.map((value, i) => value + (dy * up[i] - dx * right[i]) / scale);
  }

  // What lies under the pixel (x, y) stays there.
  zoomAt(factor, x, y) {
    const [dx, dy] = [x - this.canvas.clientWidth / 2, y - this.canvas.clientHeight / 2];
    this.pan(-dx, -dy);
    this.zoom = clamp(this.zoom * factor, 0.01, 1e5);
    this.pan(dx, dy);
  }

  // Where on the screen the point [x, y, z] lies.
  project(point) {
    const { axes: [right, up], scale, canvas: { clientWidth, clientHeight } } = this;
    const offset = this.target.map((value, i) => point[i] - value);
    return [clientWidth / 2 + dot(right, offset) * scale, clientHeight / 2 - dot(up, offset) * scale];
  }

  // Follows the mouse and fingers, and calls moved() after each change, and tapped(event) after a click or tap.
  listen(moved, tapped) {
    const pointers = new Map();
    let press = null; // the first pointer's, until it moves or another joins it
    const on = (name, handler) => this.canvas.addEventListener(name, handler, { passive: false });
    on("pointerdown", (event) => {
      this.canvas.setPointerCapture(event.pointerId);
      pointers.set(event.pointerId, [event.offsetX, event.offsetY]);
      press = pointers.size === 1 && event.button === 0 ? event : null;
    });
    on("pointerup", () => press && tapped(press));
    for (const name of ["pointerup", "pointercancel"]) on(name, (event) => pointers.delete(event.pointerId));
    on("pointermove", (event) => {
      const before = pointers.get(event.pointerId);
      if (!before) return;
      const now = [event.offsetX, event.offsetY];
      const [dx, dy] = [now[0] - before[0], now[1] - before[1]];
      if (press && Math.hypot(dx, dy) < (event.pointerType === "mouse" ? 3 : 8)) return; // no hand is quite still
      press = null;
      const other = [...pointers.values()].find((place) => place !== before);
      pointers.set(event.pointerId, now);
      if (other) {
        const gap = ([x, y]) => Math.max(Math.hypot(x - other[0], y - other[1]), 1);
        this.pan(dx / 2, dy / 2);
        this.zoomAt(gap(now) / gap(before), (now[0] + other[0]) / 2, (now[1] + other[1]) / 2);
      } else if (event.shiftKey || event.buttons > 1) this.pan(dx, dy);
      else this.orbit(dx, dy);
      moved();
    });
    on("wheel", (event) => {
      event.preventDefault();
      const pixels = event.deltaY * (event.deltaMode ? 30 : 1); // some browsers count lines
      this.zoomAt(Math.exp(-pixels / 500), event.offsetX, event.offsetY);
      moved();
    });
    on("contextmenu", (event) => event.preventDefault());
  }
}
