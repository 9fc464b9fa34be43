import { clock, empty, svg } from "./dom.js";

const MARGIN = { left: 44, right: 8, top: 8, bottom: 20 };

// The first of 1, 2, 3, 4, 6, 8 or 10 times a power of ten that holds the value; its half is round too.
function ceiling(value) {
  const power = 10 ** Math.floor(Math.log10(value));
  return [1, 2, 3, 4, 6, 8, 10].map((step) => step * power).find((top) => top >= value * 0.999999);
}

// The stretches of measured points: a gap is drawn as a gap, not as zero.
function stretches(points) {
  const found = [[]];
  points.forEach((point, index) => (point.value === null ? found.push([]) : found.at(-1).push(index)));
  return found.filter((stretch) => stretch.length);
}

export class Chart {
  #points = [];
  #picked = null;
  #absent = "";
  #running = false;

  constructor(box, output, { name, axis, spoken, least }) {
    Object.assign(this, { box, output, name, axis, spoken, least });
    new ResizeObserver(() => this.#draw()).observe(box);
    box.addEventListener("pointermove", (event) => {
      const along = (event.clientX - box.getBoundingClientRect().left - MARGIN.left) / this.#width;
      this.#pick(Math.round(along * (this.#points.length - 1)));
    });
    box.addEventListener("keydown", (event) => {
      const step = { ArrowLeft: -1, ArrowRight: 1 }[event.key];
      if (step) this.#pick((this.#picked ?? this.#points.length - 1) + step);
    });
    for (const leaving of ["pointerleave", "blur"]) box.addEventListener(leaving, () => this.#pick(null));
  }

  show(points, absent, running) {
    this.#running = running;
    this.#points = points;
    this.#absent = absent;
    this.#pick(this.#picked);
  }

  get #width() {
    return this.box.clientWidth - MARGIN.left - MARGIN.right;
  }

  #pick(index) {
    this.#picked = index === null ? null : Math.max(0, Math.min(index, this.#points.length - 1));
    this.#draw();
  }

  #draw() {
    const points = this.#points;
    const measured = points.filter((point) => point.value !== null);
    const point = points[this.#picked] ?? (this.#running ? measured.at(-1) : null);
    const value = !point || point.value === null ? "" : this.spoken(point.value);
    this.output.textContent = points[this.#picked] ? `${value || "nothing"} at ${clock(point.time)}` : value;
    this.box.setAttribute("aria-label", `${this.name} over time. ${measured.length ? this.output.textContent : this.#absent}`);
    this.box.replaceChildren(measured.length && this.#width > 0 ? this.#picture(measured) : empty(this.#absent));
  }

  #picture(measured) {
    const points = this.#points;
    const { clientWidth: width, clientHeight: height } = this.box;
    const floor = height - MARGIN.bottom;
    const top = ceiling(Math.max(this.least, ...measured.map((point) => point.value)));
    const x = (index) => MARGIN.left + (index / (points.length - 1)) * this.#width;
    const y = (value) => floor - (value / top) * (floor - MARGIN.top);
    const dot = (index) => svg("circle", { cx: x(index), cy: y(points[index].value), r: 3 });
    const grid = [0, top / 2, top].flatMap((value) => [
      svg("line", { x1: MARGIN.left, x2: width - MARGIN.right, y1: y(value), y2: y(value) }),
      svg("text", { x: MARGIN.left - 8, y: y(value) + 4, "text-anchor": "end" }, this.axis(value)),
    ]);
    const times = ["start", "middle", "end"].map((anchor, third) => {
      const index = Math.round((third * (points.length - 1)) / 2);
      const label = clock(points[index].time) + (anchor === "end" ? " UTC" : "");
      return svg("text", { x: x(index), y: height - 3, "text-anchor": anchor }, label);
    });
    const curves = stretches(points).flatMap((stretch) => {
      const path = `M${stretch.map((index) => `${x(index)},${y(points[index].value)}`).join("L")}`;
      return [
        svg("path", { class: "area", d: `${path}V${floor}H${x(stretch[0])}Z` }),
        svg("path", { class: "curve", d: path }),
        dot(stretch.at(-1)),
      ];
    });
    const picked = this.#picked;
    const cursor = points[picked] && [
      svg("line", { class: "cursor", x1: x(picked), x2: x(picked), y1: MARGIN.top, y2: floor }),
      points[picked].value !== null && dot(picked),
    ];
    return svg("svg", { width, height }, grid, times, curves, cursor);
  }
}
