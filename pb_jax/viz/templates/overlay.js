// What is drawn over the points: direction arrows, and the mark on the picked point. Lengths are CSS pixels.

const ARROW_STEP = 24;
const STEEP = 0.3; // a unit vector that is shorter than this on the screen points at the viewer, or away

// Returns at most one arrow for each square of a grid on the screen, so that they can be read at any zoom.
// It prefers one that lies along the screen, and starts near the square's middle.
function chooseArrows(camera, vectors, pointAt) {
  const [right, up, into] = camera.axes.map((axis) => axis.map((value) => value / 127)); // vectors are signed bytes
  const arrows = [];
  for (let top = 0; top < camera.canvas.clientHeight; top += ARROW_STEP) {
    for (let left = 0; left < camera.canvas.clientWidth; left += ARROW_STEP) {
      let best = null;
      for (let y = top + 1; y < top + ARROW_STEP; y += 2) {
        for (let x = left + 1; x < left + ARROW_STEP; x += 2) {
          const at = 3 * pointAt(x, y);
          if (at < 0 || !(vectors[at] || vectors[at + 1] || vectors[at + 2])) continue;
          const [dx, dy] = [dot(right, vectors, at), -dot(up, vectors, at)];
          const steep = Math.hypot(dx, dy) < STEEP;
          const cost = steep + Math.hypot(x - left - ARROW_STEP / 2, y - top - ARROW_STEP / 2) / ARROW_STEP;
          if (!best || cost < best.cost) best = { x, y, dx, dy, steep, away: dot(into, vectors, at) > 0, cost };
        }
      }
      if (best) arrows.push(best);
    }
  }
  return arrows;
}

// A steep arrow is a ring, with a dot if it points at the viewer and a cross if it points away.
function drawArrows(pen, arrows) {
  const path = new Path2D();
  const line = (...corners) => corners.forEach(([x, y], i) => (i ? path.lineTo(x, y) : path.moveTo(x, y)));
  for (const { x, y, dx, dy, steep, away } of arrows) {
    if (steep) {
      path.moveTo(x + 4.5, y);
      path.arc(x, y, 4.5, 0, 2 * Math.PI);
      const arm = away ? 3 : 0.3;
      line([x - arm, y - arm], [x + arm, y + arm]);
      line([x - arm, y + arm], [x + arm, y - arm]);
    } else {
      const [ux, uy] = [dx, dy].map((part) => part / Math.hypot(dx, dy));
      const along = (forward, sideways) => [x + forward * ux - sideways * uy, y + forward * uy + sideways * ux];
      line([x, y], along(17, 0));
      line(along(12, 3.5), along(17, 0), along(12, -3.5));
    }
  }
  Object.assign(pen, { strokeStyle: "#000", lineWidth: 1.5, lineCap: "round", lineJoin: "round" }).stroke(path);
}

// A black ring edged with white shows on every colour.
function drawMark(pen, [x, y], radius) {
  const ring = new Path2D();
  ring.arc(x, y, radius, 0, 2 * Math.PI);
  Object.assign(pen, { strokeStyle: "#fff", lineWidth: 7 }).stroke(ring);
  Object.assign(pen, { strokeStyle: "#000", lineWidth: 3 }).stroke(ring);
}
