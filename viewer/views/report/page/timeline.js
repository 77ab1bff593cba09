// A lane of calls for each process near the failure, on the first lane's clock.

const PLOT = { width: 1150, left: 96, right: 16, top: 22, lane: 40, bottom: 22 };
const LEAD_CALLS = 48;
/** Where in its lane each kind of call is drawn, and how tall. */
const TRACKS = { send: [3, 10], receive: [13, 10], completion: [23, 10], control: [14, 8], wait: [14, 8] };

const lanes = [...data.timeline.lanes]
  .sort((a, b) => byRank(processOf(a.process), processOf(b.process)))
  .map((lane) => ({ ...lane, calls: data.calls.items.filter((call) => call.process === lane.process) }));

/** @typedef {(typeof lanes)[number]} FilledLane */

/** @param {Lane} lane */
const endOf = (lane) => Math.max(lane.end ?? 0, lane.last_seen);

/**
 * A process's calls are drawn once for each pixel, since thousands may share one.
 * @param {FilledLane} lane
 * @param {(time: number) => number} scale
 */
function laneShape(lane, scale) {
  const process = processOf(lane.process);
  const shape = svg("g", {});
  /** @param {number} time */
  const x = (time) => scale(time + lane.shift);
  /**
   * @param {string} classes
   * @param {[number, number]} times
   * @param {number[]} track
   */
  const bar = (classes, [from, to], [y, height], least = 0) => {
    const [left, right] = [Math.max(x(from), PLOT.left), Math.min(x(to), PLOT.width - PLOT.right)];
    if (right < left) return null;
    return shape.appendChild(svg("rect", { class: classes, x: left, y, width: Math.max(right - left, least), height }));
  };
  /**
   * @param {string} classes
   * @param {[number, number]} times
   * @param {string} label
   */
  const wait = (classes, times, label) => {
    const drawn = bar(`${classes} bar`, times, [2, 32]);
    const left = Number(drawn?.getAttribute("x"));
    if (Number(drawn?.getAttribute("width")) > 6 * label.length + 24)
      shape.append(svg("text", { class: "small", x: left + 12, y: 22 }, label));
  };

  shape.append(svg("text", { class: `name ${process.role}`, x: 0, y: 23 }, process.name));
  bar("life", [lane.start, endOf(lane)], [2, 32]);
  if (x(lane.step) - x(0) < 12 && lane.calls.some((call) => call.skipped)) {
    const most = Math.max(...lane.activity);
    lane.activity.forEach((calls, step) => {
      const [from, height] = [lane.start + step * lane.step, 32 * Math.sqrt(calls / most)];
      if (calls) bar("activity", [from, from + lane.step], [34 - height, height]);
    });
  }
  if (lane.spin.length) {
    const [from, to] = lane.spin;
    wait("spin", [from, to], `polled an empty CQ for ${durationText(to - from)}`);
  }

  const taken = new Set();
  for (const call of [...lane.calls.filter((each) => !each.failed), ...lane.calls.filter((each) => each.failed)]) {
    if (call.depth) continue;
    if (call.unfinished) wait("failure", [call.time, endOf(lane)], `${call.name} did not return`);
    const isBad = call.failed;
    const classes = isBad ? "failure" : call.kind;
    const pixel = `${classes} ${Math.round(x(call.time))} ${Math.round(x(call.time + (call.duration ?? 0)))}`;
    if (taken.has(pixel)) continue;
    taken.add(pixel);
    const end = call.time + (isBad ? 0 : call.duration ?? 0);
    const mark = bar(`mark ${classes}`, [call.time, end], isBad ? [2, 32] : TRACKS[call.kind], isBad ? 4 : 2.5);
    mark?.append(svg("title", {}, `${timeText(call.time)}  ${call.name}${clipped(call.text, 300)}`));
    mark?.addEventListener("click", () => revealCall(call));
  }

  const last = x(endOf(lane));
  // Without a time for its end, it may have lived on in silence.
  const ending = lane.end === null ? `last seen; ${process.ending}` : process.ending;
  if (bar("end", [endOf(lane), endOf(lane)], [2, 32], 2) && PLOT.width - last > 6 * ending.length + 12) {
    const crossing = scale(data.timeline.focus);
    const left = crossing > last && crossing < last + 60 ? crossing : last;
    shape.append(svg("text", { class: "small", x: left + 12, y: 22 }, ending));
  }
  return shape;
}

/**
 * Round distances from the failure, or else from the start.
 * @param {number} from
 * @param {number} to
 */
function ticksOf(from, to) {
  const origin = data.timeline.is_failure ? data.timeline.focus : 0;
  const power = 10 ** Math.floor(Math.log10((to - from) / 6));
  const step = power * ([1, 2, 5].find((factor) => (to - from) / (power * factor) <= 10) ?? 10);
  const first = Math.ceil((from - origin) / step);
  return Array.from({ length: 11 }, (_, i) => (first + i) * step)
    .filter((offset) => origin + offset <= to)
    .map((offset) => ({
      time: origin + offset,
      label: offset === 0 ? "0" : (offset > 0 && data.timeline.is_failure ? "+" : "") + durationText(offset),
    }));
}

/**
 * @param {SVGSVGElement} plot
 * @param {number} height
 * @param {(x: number) => number} timeAt
 */
function zoomByDragging(plot, height, timeAt) {
  const selection = plot.appendChild(svg("rect", { class: "selection", y: PLOT.top, height }));
  /** @param {PointerEvent} event */
  const place = (event) => {
    const frame = plot.getBoundingClientRect();
    return ((event.clientX - frame.left) * PLOT.width) / frame.width;
  };
  /** @type {?number} */
  let start = null;
  plot.addEventListener("pointerdown", (event) => (start = place(event)));
  plot.addEventListener("pointermove", (event) => {
    if (start === null) return;
    selection.setAttribute("x", String(Math.min(start, place(event))));
    selection.setAttribute("width", String(Math.abs(place(event) - start)));
  });
  for (const type of /** @type {const} */ (["pointerup", "pointerleave"])) {
    plot.addEventListener(type, (event) => {
      const [a, b] = [start ?? place(event), place(event)];
      start = null;
      selection.setAttribute("width", "0");
      if (Math.abs(a - b) >= 8) drawTimeline(timeAt(Math.min(a, b)), timeAt(Math.max(a, b)));
    });
  }
}

/**
 * @param {number} first
 * @param {number} last
 */
function drawTimeline(first, last) {
  const margin = Math.max((last - first) / 50, 100);
  const [from, to] = [first - margin, last + margin];
  const perPixel = (to - from) / (PLOT.width - PLOT.left - PLOT.right);
  /** @param {number} time */
  const scale = (time) => PLOT.left + (time - from) / perPixel;
  const bottom = PLOT.top + lanes.length * PLOT.lane;
  const plot = svg("svg", { viewBox: `0 0 ${PLOT.width} ${bottom + PLOT.bottom}`, "aria-label": "Timeline" });
  for (const { time, label } of ticksOf(from, to)) {
    plot.append(svg("line", { class: "grid", x1: scale(time), x2: scale(time), y1: PLOT.top, y2: bottom }));
    plot.append(svg("text", { class: "small", x: scale(time), y: bottom + 14, "text-anchor": "middle" }, label));
  }
  lanes.forEach((lane, row) => {
    plot.appendChild(laneShape(lane, scale)).setAttribute("transform", `translate(0 ${PLOT.top + row * PLOT.lane})`);
  });
  const { focus, is_failure } = data.timeline;
  if (is_failure && focus >= from && focus <= to) {
    const x = scale(focus);
    const anchor = x > PLOT.width - 120 ? "end" : "middle";
    plot.append(
      svg(
        "g",
        { class: "moment" },
        svg("line", { x1: x, x2: x, y1: PLOT.top - 5, y2: bottom }),
        svg("text", { class: "small", x, y: 11, "text-anchor": anchor }, data.findings.items[0].rule),
      ),
    );
  }
  zoomByDragging(plot, bottom - PLOT.top, (x) => from + (x - PLOT.left) * perPixel);
  part("lanes").replaceChildren(plot);
}

/** The calls that the first lane's program itself made. */
function callsUpToFocus() {
  const { focus, lanes: nearest } = data.timeline;
  return data.calls.items.filter((call) => call.process === nearest[0].process && call.time <= focus && !call.depth);
}

function showTimeline() {
  const { focus, is_failure } = data.timeline;
  const start = Math.min(...lanes.map((lane) => lane.start + lane.shift));
  const end = Math.max(...lanes.map((lane) => endOf(lane) + lane.shift));
  const lead = callsUpToFocus().slice(-LEAD_CALLS)[0]?.time ?? start;
  /** @param {number} from The room is for the words that say how each process ended. */
  const withRoom = (from) => Math.max(end, focus) + (Math.max(end, focus) - from) / 3.5;
  /** @type {[string, () => void][]} */
  const ranges = [["Whole run", () => drawTimeline(start, withRoom(start))]];
  if (is_failure) {
    const soon = focus + Math.max((focus - lead) * 0.6, 1000);
    const toTheEnd = () => drawTimeline(lead, withRoom(lead));
    // Where the rest of the run is short, one view shows both the cause and what came of it.
    if (end - focus < 10 * (focus - lead)) ranges.unshift(["Around the failure", toTheEnd]);
    else ranges.unshift(["Around the failure", () => drawTimeline(lead, soon)], ["To the end", toTheEnd]);
  }
  choice("ranges", ranges);
  legend("timeline-legend", [
    ["send", "send posted"],
    ["receive", "receive posted"],
    ["completion", "completion"],
    ["control", "control call"],
    ["failure", "failure"],
  ]);
  part("timeline-note").textContent = [
    "Drag to zoom; click a mark to find its call.",
    lanes.length < data.processes.total ? `${lanes.length} of ${plural(data.processes.total, "process")} shown.` : "",
    lanes.some((lane) => lane.calls.some((call) => call.skipped))
      ? "Only the calls in the table have marks; grey shows how dense all of them were."
      : "",
    lanes.some((lane) => lane.shift) ? "Hosts' clocks are aligned by estimate, from what both ends of a link saw." : "",
  ].filter(Boolean).join(" ");
}
