/**
 * A slice is a start, a length, a row and a name's number, or minus the count of the short events that it stands for.
 * It may go on with its line's number, the time since its launch, and the lane of that launch.
 * @typedef {[number, number, number, number, number?, number?, number?]} Slice
 * @typedef {{kind: string, label: string, slices: Slice[]}} Lane
 * @typedef {{note: string, origin?: number, length: number, focus?: [number, number], lanes: Lane[]}} View
 * @typedef {{lane: number, slice: Slice}} Hit
 */

/** @type {{names: string[], views: Record<string, View>}} */
const DATA = JSON.parse(find(document, "#data", HTMLScriptElement).text);
const ROW = 17;
const HEADING = 18;
const AXIS = 20;
/** @type {Record<string, number>} */
const HUES = { ranges: 150, frames: 45, calls: 350, stream: 215, flame: 30 };

/**
 * With `step`, it has the decimals that tell two times so far apart.
 * @param {number} nanoseconds
 * @param {number} [step]
 * @param {number} [largest] decides the unit
 */
function duration(nanoseconds, step, largest = nanoseconds) {
  const power = Math.min(3, Math.max(0, Math.floor(Math.log10(Math.abs(largest) || 1) / 3)));
  const value = nanoseconds / 1000 ** power;
  const places = step ? 3 * power - Math.floor(Math.log10(step)) : 2 - Math.floor(Math.log10(Math.abs(value) || 1));
  return `${value.toFixed(Math.max(0, Math.min(3 * power, places)))} ${["ns", "µs", "ms", "s"][power]}`;
}

/** @param {Slice} slice */
function nameOf(slice) {
  return DATA.names[slice[3]] ?? `${(-slice[3]).toLocaleString("en")} short events`;
}

/**
 * @param {string} kind
 * @param {Slice} slice
 */
function colourOf(kind, slice) {
  const name = nameOf(slice);
  let hue = HUES[kind] ?? 0;
  if (kind === "stream" && /^\[CUDA mem|^Mem(cpy|set)/i.test(name)) hue = 275;
  if (kind === "stream" && /^(void )?nccl/.test(name)) hue = 28;
  const seed = Math.max(slice[3], 0);
  return `hsl(${hue + ((seed * 7) % 25) - 12} 70% ${70 + ((seed * 5) % 13)}%)`;
}

/** Draws one view at a time on a canvas, with zoom, pan, hover and search. */
class Viewer {
  /** @param {HTMLElement} section */
  constructor(section) {
    this.section = section;
    this.canvas = find(section, "canvas", HTMLCanvasElement);
    this.search = find(section, "input", HTMLInputElement);
    this.tip = find(section, ".tip", HTMLElement);
    /** @type {View} */
    this.view = { note: "", length: 1, lanes: [] };
    /** @type {number[]} Where each lane's first row begins, and then where the last lane ends. */
    this.tops = [];
    /** @type {Hit | undefined} */
    this.hovered = undefined;
    /** @type {Hit | undefined} */
    this.chosen = undefined;
    /** @type {boolean[] | undefined} By name, during a search. */
    this.matching = undefined;
    this.from = 0;
    this.length = 1;
    this.listen();
    find(section, "[data-view]", HTMLElement).click();
    new ResizeObserver(() => this.draw()).observe(section);
  }

  /** @param {string} id */
  show(id) {
    this.view = DATA.views[id] ?? this.view;
    for (const button of this.section.querySelectorAll("[data-view]")) button.ariaPressed = String(button.id === id);
    find(this.section, ".about", HTMLElement).textContent = this.view.note;
    let top = AXIS;
    this.tops = [];
    for (const lane of this.view.lanes) {
      top += lane.label ? HEADING : 0;
      this.tops.push(top);
      top += ROW * (1 + lane.slices.reduce((most, slice) => Math.max(most, slice[2]), 0));
    }
    this.tops.push(top);
    this.hovered = undefined;
    this.choose(undefined);
    this.match();
    this.move(0, this.view.length);
  }

  /**
   * @param {number} from
   * @param {number} length
   */
  move(from, length) {
    this.length = Math.min(this.view.length, Math.max(length, 100));
    this.from = Math.max(0, Math.min(from, this.view.length - this.length));
    this.draw();
  }

  /**
   * @param {number} factor
   * @param {number} across the share of the width that stays in place
   */
  zoom(factor, across = 0.5) {
    const length = Math.min(this.view.length, Math.max(this.length * factor, 100));
    this.move(this.from + (this.length - length) * across, length);
  }

  /** @param {number} time */
  x(time) {
    return ((time - this.from) / this.length) * this.canvas.clientWidth;
  }

  /** @param {Hit} hit */
  box({ lane, slice }) {
    const left = Math.max(this.x(slice[0]), -2);
    const right = Math.min(this.x(slice[0] + slice[1]), this.canvas.clientWidth + 2);
    return { left, top: (this.tops[lane] ?? 0) + ROW * slice[2], width: Math.max(right - left, 1) };
  }

  /** @param {MouseEvent} event */
  hitAt({ offsetX, offsetY }) {
    const lane = this.tops.findLastIndex((top) => top <= offsetY);
    const row = Math.floor((offsetY - (this.tops[lane] ?? 0)) / ROW);
    /** @type {Hit | undefined} */
    let nearest;
    let least = 3;
    for (const slice of this.view.lanes[lane]?.slices ?? []) {
      const distance = Math.max(this.x(slice[0]) - offsetX, offsetX - this.x(slice[0] + slice[1]));
      if (slice[2] === row && distance < least) [nearest, least] = [{ lane, slice }, distance];
    }
    return nearest;
  }

  /** @param {Hit} hit */
  describe({ slice }) {
    const [start, length, , , line, sinceLaunch] = slice;
    const origin = this.view.origin;
    if (origin === undefined) return `${duration(length)}, ${((100 * length) / this.view.length).toFixed(1)}% of all`;
    let words = `${duration(length)}, from ${duration(origin + start, 1000)}`;
    if (sinceLaunch !== undefined) words += `, ${duration(sinceLaunch)} after its launch`;
    return line ? `${words}, at ${DATA.names[line]}` : words;
  }

  /** @param {Hit | undefined} hit */
  choose(hit) {
    this.chosen = hit;
    const name = document.createElement("code");
    name.textContent = hit ? nameOf(hit.slice) : "";
    const parts = hit ? [name, ` ${this.describe(hit)}`] : ["Click a slice for its whole name."];
    find(this.section, ".chosen", HTMLElement).replaceChildren(...parts);
  }

  match() {
    const wanted = this.search.value.toLowerCase();
    const matching = DATA.names.map((name) => name.toLowerCase().includes(wanted));
    this.matching = wanted ? matching : undefined;
    const found = this.view.lanes.flatMap((lane) => lane.slices).filter((slice) => matching[slice[3]]);
    let [covered, reached] = [0, -Infinity];
    for (const [start, length] of found.sort((a, b) => a[0] - b[0])) {
      covered += Math.max(0, Math.min(start + length, this.view.length) - Math.max(start, reached, 0));
      reached = Math.max(reached, start + length);
    }
    const words = `Matches: ${found.length}, in ${((100 * covered) / this.view.length).toFixed(1)}% of the time.`;
    find(this.section, ".matches", HTMLElement).textContent = wanted && (found.length ? words : "No match.");
  }

  draw() {
    const [width, height] = [this.canvas.clientWidth, (this.tops.at(-1) ?? 0) + 2];
    this.canvas.style.height = `${height}px`;
    [this.canvas.width, this.canvas.height] = [width * devicePixelRatio, height * devicePixelRatio];
    const pen = this.canvas.getContext("2d");
    if (!pen) return;
    const ink = getComputedStyle(this.section).color;
    pen.scale(devicePixelRatio, devicePixelRatio);
    pen.font = "11px system-ui, sans-serif";
    if (this.view.focus) {
      const [from, to] = this.view.focus;
      pen.fillStyle = "#8882";
      pen.fillRect(this.x(from), AXIS, this.x(to) - this.x(from), height);
    }
    this.drawAxis(pen, ink, width, height);
    this.view.lanes.forEach(({ kind, label, slices }, lane) => {
      pen.fillStyle = ink;
      pen.fillText(label, 0, (this.tops[lane] ?? 0) - 4);
      for (const slice of slices) {
        if (slice[0] > this.from + this.length || slice[0] + slice[1] < this.from) continue;
        const { left, top, width } = this.box({ lane, slice });
        pen.globalAlpha = !this.matching || this.matching[slice[3]] ? 1 : 0.2;
        pen.fillStyle = colourOf(kind, slice);
        pen.fillRect(left, top, width > 3 ? width - 1 : width, ROW - 1);
        if (width < 24) continue;
        pen.fillStyle = "#10141a";
        const text = nameOf(slice).replace(/^void /, "");
        pen.fillText(text.slice(0, (width - 8) / 6), Math.max(left, 0) + 3, top + 12, width - 6);
      }
      pen.globalAlpha = 1;
    });
    pen.strokeStyle = ink;
    for (const hit of [this.chosen, this.hovered]) if (hit) this.drawLinks(pen, hit);
  }

  /**
   * @param {CanvasRenderingContext2D} pen
   * @param {string} ink
   * @param {number} width
   * @param {number} height
   */
  drawAxis(pen, ink, width, height) {
    const rough = Math.max(1, (this.length * 95) / width);
    const power = 10 ** Math.floor(Math.log10(rough));
    const step = power * ([1, 2, 5].find((factor) => factor * power >= rough) ?? 10);
    const from = (this.view.origin ?? 0) + this.from;
    for (let time = Math.ceil(from / step) * step; time < from + this.length; time += step) {
      const x = Math.round(this.x(time - (this.view.origin ?? 0)));
      const words = duration(time, step, from + this.length);
      pen.fillStyle = "#8884";
      pen.fillRect(x, 0, 1, height);
      pen.fillStyle = ink;
      if (x + 4 + pen.measureText(words).width < width) pen.fillText(words, x + 4, 11);
    }
  }

  /**
   * Outlines a slice, and joins work to its launch or a call to its work.
   * @param {CanvasRenderingContext2D} pen
   * @param {Hit} hit
   */
  drawLinks(pen, hit) {
    const { left, top, width } = this.box(hit);
    pen.strokeRect(left, top, width, ROW - 1);
    this.view.lanes.forEach(({ slices }, lane) => {
      for (const slice of slices) {
        const [start, , , , , sinceLaunch, calls] = slice;
        const callsTop = this.tops[calls ?? -1];
        if (sinceLaunch === undefined || callsTop === undefined) continue;
        if (slice !== hit.slice && (calls !== hit.lane || start - sinceLaunch !== hit.slice[0])) continue;
        pen.beginPath();
        pen.arc(this.x(start - sinceLaunch), callsTop + ROW / 2, 2, 0, 2 * Math.PI);
        pen.lineTo(this.x(start), this.box({ lane, slice }).top);
        pen.stroke();
      }
    });
  }

  /** @param {PointerEvent} event */
  hover(event) {
    this.hovered = this.hitAt(event);
    this.tip.hidden = !this.hovered;
    if (this.hovered) {
      this.tip.textContent = `${nameOf(this.hovered.slice).slice(0, 300)}\n${this.describe(this.hovered)}`;
      this.tip.style.left = `${Math.max(0, Math.min(event.clientX + 12, innerWidth - this.tip.offsetWidth - 20))}px`;
      this.tip.style.top = `${Math.min(event.clientY + 16, innerHeight - this.tip.offsetHeight)}px`;
    }
    this.draw();
  }

  listen() {
    const canvas = this.canvas;
    let press = { x: 0, from: 0, hasMoved: false };
    for (const button of this.section.querySelectorAll("button")) {
      const { view, zoom } = button.dataset;
      button.addEventListener("click", () => (view ? this.show(view) : this.zoom(Number(zoom))));
    }
    this.search.addEventListener("input", () => {
      this.match();
      this.draw();
    });
    canvas.addEventListener("pointerdown", (event) => {
      press = { x: event.clientX, from: this.from, hasMoved: false };
    });
    canvas.addEventListener("pointermove", (event) => {
      if (!event.buttons) return this.hover(event);
      press.hasMoved ||= Math.abs(event.clientX - press.x) > 3;
      this.tip.hidden = true;
      this.move(press.from - ((event.clientX - press.x) / canvas.clientWidth) * this.length, this.length);
    });
    canvas.addEventListener("pointerleave", () => {
      this.hovered = undefined;
      this.tip.hidden = true;
      this.draw();
    });
    canvas.addEventListener("click", (event) => {
      if (press.hasMoved) return;
      const hit = this.hitAt(event);
      this.choose(hit);
      if (hit && !this.view.focus) this.move(hit.slice[0], hit.slice[1]);
      else this.draw();
    });
    canvas.addEventListener("wheel", (event) => {
      if (!event.ctrlKey && !event.metaKey) return;
      event.preventDefault();
      this.zoom(Math.exp(Math.max(-50, Math.min(50, event.deltaY)) / 100), event.offsetX / canvas.clientWidth);
    });
    canvas.addEventListener("keydown", ({ key }) => {
      if (key === "+" || key === "-") this.zoom(key === "+" ? 0.5 : 2);
      if (key === "ArrowLeft") this.move(this.from - this.length / 5, this.length);
      if (key === "ArrowRight") this.move(this.from + this.length / 5, this.length);
    });
  }
}

const viewers = [...document.querySelectorAll("section")]
  .filter((section) => section.matches(".viewer"))
  .map((section) => new Viewer(section));
const redraw = () => viewers.forEach((viewer) => viewer.draw());
find(document, "#theme", HTMLElement).addEventListener("click", redraw);
matchMedia("(prefers-color-scheme: dark)").addEventListener("change", redraw);
matchMedia("print").addEventListener("change", redraw);
