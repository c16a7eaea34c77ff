// Draws points as discs into a texture, then darkens what lies behind an edge, as the PNG does (eye-dome lighting).

const POINTS = [
  `in vec3 position;
  in vec4 colour; // an alpha of 0 hides the point
  uniform mat3 axes;
  uniform vec3 target, scale;
  uniform float size;
  uniform bool numbered; // draws each point's number, from 1, in place of its colour
  flat out vec4 tint;
  void main() {
    gl_Position = colour.a == 0.0 ? vec4(2, 2, 2, 1) : vec4((position - target) * axes * scale, 1);
    gl_PointSize = size;
    tint = numbered ? vec4((ivec4(gl_VertexID + 1) >> ivec4(0, 8, 16, 24)) & 255) / 255.0 : colour;
  }`,
  `flat in vec4 tint;
  out vec4 result;
  void main() {
    if (length(gl_PointCoord - 0.5) > 0.55) discard;
    result = tint;
  }`,
];
const SHADING = [
  `void main() { gl_Position = vec4(gl_VertexID == 1 ? 3 : -1, gl_VertexID == 2 ? 3 : -1, 0, 1); }`,
  `uniform highp sampler2D colours, depths;
  uniform float reach, depthInPixels, pale;
  out vec4 result;
  void main() {
    vec2 size = vec2(textureSize(depths, 0)), here = gl_FragCoord.xy / size;
    float depth = texture(depths, here).r, behind = 0.0;
    vec2 steps[4] = vec2[](vec2(1, 0), vec2(-1, 0), vec2(0, 1), vec2(0, -1));
    for (int i = 0; i < 4; i++) {
      float gap = depth - texture(depths, here + steps[i] * reach / size).r;
      behind += clamp(gap * depthInPixels / reach - 1.5, 0.0, 8.0);
    }
    vec3 shaded = texture(colours, here).rgb * (0.55 + 0.45 * exp(-0.09 * behind));
    result = vec4(depth == 1.0 ? vec3(1) : mix(shaded, vec3(1), pale), 1);
  }`,
];

class Renderer {
  constructor(gl, xyz) {
    this.gl = gl;
    this.count = xyz.length / 3;
    this.radius = xyz.reduce((most, value) => Math.max(most, Math.abs(value)), 1e-3) * Math.sqrt(3);
    [this.points, this.shading] = [POINTS, SHADING].map((sources) => this.link(sources));
    gl.disable(gl.DITHER); // which could change a point's number
    this.frame = gl.createFramebuffer();
    this.textures = [gl.createTexture(), gl.createTexture()];
    this.attribute("position", 3, gl.FLOAT);
    gl.bufferData(gl.ARRAY_BUFFER, xyz, gl.STATIC_DRAW);
    this.attribute("colour", 4, gl.UNSIGNED_BYTE); // stays bound, for setColours
  }

  link(sources) {
    const { gl } = this;
    const program = gl.createProgram();
    [gl.VERTEX_SHADER, gl.FRAGMENT_SHADER].forEach((kind, i) => {
      const shader = gl.createShader(kind);
      gl.shaderSource(shader, `#version 300 es\nprecision highp float;\n${sources[i]}`);
      gl.compileShader(shader);
      gl.attachShader(program, shader);
    });
    gl.linkProgram(program);
    if (!gl.getProgramParameter(program, gl.LINK_STATUS)) throw new Error(gl.getProgramInfoLog(program));
    return program;
  }

  attribute(name, width, type) {
    const { gl } = this;
    const place = gl.getAttribLocation(this.points, name);
    gl.bindBuffer(gl.ARRAY_BUFFER, gl.createBuffer());
    gl.enableVertexAttribArray(place);
    gl.vertexAttribPointer(place, width, type, type !== gl.FLOAT, 0, 0);
  }

  setColours(rgba) {
    this.gl.bufferData(this.gl.ARRAY_BUFFER, rgba, this.gl.STATIC_DRAW);
  }

  resize(width, height) {
    const { gl } = this;
    if (this.width === width && this.height === height) return;
    Object.assign(this, { width, height });
    Object.assign(gl.canvas, { width, height });
    gl.viewport(0, 0, width, height);
    [
      [gl.COLOR_ATTACHMENT0, gl.RGBA8, gl.RGBA, gl.UNSIGNED_BYTE],
      [gl.DEPTH_ATTACHMENT, gl.DEPTH_COMPONENT32F, gl.DEPTH_COMPONENT, gl.FLOAT],
    ].forEach(([attachment, stored, format, type], unit) => {
      gl.activeTexture(gl.TEXTURE0 + unit);
      gl.bindTexture(gl.TEXTURE_2D, this.textures[unit]);
      gl.texImage2D(gl.TEXTURE_2D, 0, stored, width, height, 0, format, type, null);
      for (const key of [gl.TEXTURE_MIN_FILTER, gl.TEXTURE_MAG_FILTER]) gl.texParameteri(gl.TEXTURE_2D, key, gl.NEAREST);
      for (const key of [gl.TEXTURE_WRAP_S, gl.TEXTURE_WRAP_T]) gl.texParameteri(gl.TEXTURE_2D, key, gl.CLAMP_TO_EDGE);
      gl.framebufferTexture2D(gl.FRAMEBUFFER, attachment, gl.TEXTURE_2D, this.textures[unit], 0);
    });
  }

  uniform(name) {
    return this.gl.getUniformLocation(this.gl.getParameter(this.gl.CURRENT_PROGRAM), name);
  }

  // Draws discs of `size` CSS pixels into the textures, and returns how many pixels their depths span.
  drawPoints(camera, size, numbered) {
    const { gl } = this;
    // A notebook's collapsed cell has no size.
    const [width, height] = [gl.canvas.clientWidth, gl.canvas.clientHeight].map((n) => Math.round(n * devicePixelRatio) || 1);
    const scale = camera.scale * devicePixelRatio;
    const range = 1.01 * (this.radius + Math.hypot(...camera.target)); // no point is farther from the target
    gl.bindFramebuffer(gl.FRAMEBUFFER, this.frame);
    this.resize(width, height);
    gl.useProgram(this.points);
    gl.enable(gl.DEPTH_TEST);
    gl.clear(gl.COLOR_BUFFER_BIT | gl.DEPTH_BUFFER_BIT);
    gl.uniformMatrix3fv(this.uniform("axes"), false, camera.axes.flat());
    gl.uniform3fv(this.uniform("target"), camera.target);
    gl.uniform3f(this.uniform("scale"), (2 * scale) / width, (2 * scale) / height, 1 / range);
    gl.uniform1f(this.uniform("size"), size * devicePixelRatio);
    gl.uniform1i(this.uniform("numbered"), numbered);
    gl.drawArrays(gl.POINTS, 0, this.count);
    return 2 * range * scale;
  }

  // `pale` is the share of white mixed in.
  draw(camera, size, pale) {
    const { gl } = this;
    const depthInPixels = this.drawPoints(camera, size, false);
    gl.bindFramebuffer(gl.FRAMEBUFFER, null);
    gl.useProgram(this.shading);
    gl.disable(gl.DEPTH_TEST);
    gl.uniform1i(this.uniform("colours"), 0);
    gl.uniform1i(this.uniform("depths"), 1);
    gl.uniform1f(this.uniform("reach"), Math.floor((size * devicePixelRatio) / 2) + 1);
    gl.uniform1f(this.uniform("depthInPixels"), depthInPixels);
    gl.uniform1f(this.uniform("pale"), pale);
    gl.drawArrays(gl.TRIANGLES, 0, 3);
  }

  // Returns pointAt(x, y): the point that the screen shows at that place in CSS pixels, or -1.
  // It is read from the same discs that are drawn, so it cannot disagree with the picture.
  pointsOnScreen(camera, size) {
    this.drawPoints(camera, size, true);
    const { gl, width, height } = this;
    const numbers = new Int32Array(width * height);
    gl.readPixels(0, 0, width, height, gl.RGBA, gl.UNSIGNED_BYTE, new Uint8Array(numbers.buffer));
    const ratio = devicePixelRatio;
    return (x, y) => {
      const [column, row] = [Math.floor(x * ratio), height - 1 - Math.floor(y * ratio)];
      return column < 0 || column >= width || row < 0 || row >= height ? -1 : numbers[row * width + column] - 1;
    };
  }
}
