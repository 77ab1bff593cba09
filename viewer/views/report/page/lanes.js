// A lane of calls for each process near the failure, on the first lane's clock.

/** In pixels. The width follows the page's. */
const PLOT = { width: 0, left: 80, right: 16, top: 22, lane: 40, bottom: 22 };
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
    // Libraries keep a thread in ibv_get_async_event for life. Its bar would cover the waits that matter.
    if (call.unfinished && call.name !== "ibv_get_async_event")
      wait(call.failed ? "failure" : "wait", [call.time, endOf(lane)], `${call.name} did not return`);
    const isBad = call.failed;
    const classes = isBad ? "failure" : call.kind;
    const pixel = `${classes} ${Math.round(x(call.time))} ${Math.round(x(call.time + (call.duration ?? 0)))}`;
    if (taken.has(pixel)) continue;
    taken.add(pixel);
    const end = call.time + (isBad ? 0 : call.duration ?? 0);
    const mark = bar(`mark ${classes}`, [call.time, end], isBad ? [2, 32] : TRACKS[call.kind], isBad ? 4 : 2.5);
    mark?.append(svg("title", {}, `${timeText(call.time)}  ${call.name}${clipped(call.text, 300)}`));
    mark?.addEventListener("click", () => go(viewOf(call)));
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
