// Histograms of latency and size, and their percentiles.

/**
 * As much of Chart.js as is used here.
 * @typedef {{destroy(): void}} BarChart
 * @typedef {{Chart: new (canvas: HTMLCanvasElement, configuration: object) => BarChart}} ChartLibrary
 */

const OPCODE_COLOURS = ["#2f6fde", "#14917e", "#e08a1e", "#d1549a", "#5aa9e6", "#7a8b2f", "#687588"];
const RECEIVE_COLOUR = "#8b5cd6";
const LEAST_BINS = 9;

/** @param {number} value */
const roughly = (value) => Number(value.toPrecision(2));

/** @param {Opcode} opcode */
const colourOf = (opcode) =>
  opcode.name === "RECV" ? RECEIVE_COLOUR : OPCODE_COLOURS[data.opcodes.items.indexOf(opcode) % OPCODE_COLOURS.length];

/**
 * @param {"latency" | "bytes"} measure
 * @param {(value: number) => string} spell
 * @param {"linear" | "logarithmic"} scale
 */
function drawHistogram(measure, spell, scale) {
  const opcodes = data.opcodes.items;
  const used = opcodes.flatMap((opcode) => opcode[measure].bins.map(([bin]) => bin));
  typed(measure, HTMLCanvasElement).closest("figure")?.toggleAttribute("hidden", !used.length);
  const [least, most] = used.length ? [Math.min(...used), Math.max(...used)] : [0, 0];
  const padding = Math.max(Math.ceil((LEAST_BINS - (most - least + 1)) / 2), 0);
  const first = Math.min(least, Math.max(least - padding, 0));
  const bins = Array.from({ length: most + padding - first + 1 }, (_, i) => first + i);
  const datasets = opcodes.map((opcode) => {
    const counts = new Map(opcode[measure].bins);
    const heights = bins.map((bin) => counts.get(bin) ?? null);
    const backgroundColor = colourOf(opcode);
    return { label: opcode.name, data: heights, backgroundColor, categoryPercentage: 0.95, skipNull: true };
  });
  const { base, steps } = opcodes[0][measure];
  const labels = bins.map((bin) => spell(bin < 0 ? 0 : steps === 1 ? base ** bin : roughly(base ** (bin / steps))));
  // Of ten steps to a decade, these three come to 1, 2 and 5.
  const labelled = bins.length > 30 ? [0] : [0, 3, 7];
  /** @param {number} index */
  const callback = (index) => (labelled.includes(bins[index] % steps) ? labels[index] : null);
  const style = getComputedStyle(document.body);
  const [color, line] = [style.getPropertyValue("--soft"), style.getPropertyValue("--line")];
  const { Chart } = /** @type {ChartLibrary} */ (/** @type {unknown} */ (window));
  return new Chart(typed(measure, HTMLCanvasElement), {
    type: "bar",
    data: { labels, datasets },
    options: {
      animation: false,
      maintainAspectRatio: false,
      interaction: { mode: "index", intersect: false },
      plugins: { legend: { display: false } },
      scales: {
        x: {
          stacked: scale === "linear",
          grid: { display: false },
          ticks: { color, callback, maxRotation: 0, autoSkip: steps === 1, autoSkipPadding: 16 },
        },
        y: {
          type: scale,
          stacked: scale === "linear",
          min: scale === "linear" ? 0 : 0.5,
          grid: { color: line, drawBorder: false },
          ticks: { color, maxTicksLimit: 5, precision: 0 },
        },
      },
    },
  });
}

/** @param {Opcode} opcode */
function percentileRow({ name, latency, bytes }) {
  const [time, size] = [latency.percentiles, bytes.percentiles];
  return {
    cells: [
      name,
      countText(time?.count ?? 0),
      ...(time ? [time.p50, time.p90, time.p99, time.p999, time.max].map(durationText) : Array(5).fill("\u2013")),
      ...(size ? [size.p50, size.max].map(sizeText) : Array(2).fill("\u2013")),
    ],
  };
}

function showTraffic() {
  const opcodes = data.opcodes.items;
  if (!opcodes.length) {
    part("charts").hidden = part("scales").hidden = true;
    part("traffic-note").textContent = "The traces hold no send request and no received message.";
    return;
  }
  for (const opcode of opcodes) {
    const swatch = html("i", "");
    swatch.style.background = colourOf(opcode);
    part("traffic-legend").append(html("span", "", swatch, opcode.name));
  }
  /** @type {BarChart[]} */
  let charts = [];
  /** @param {"linear" | "logarithmic"} scale */
  const draw = (scale) => {
    for (const chart of charts) chart.destroy();
    charts = [drawHistogram("latency", durationText, scale), drawHistogram("bytes", sizeText, scale)];
  };
  choice("scales", [["Linear", () => draw("linear")], ["Logarithmic", () => draw("logarithmic")]]);
  const heads = ["Opcode", "#Timed", "#p50", "#p90", "#p99", "#p99.9", "#Slowest", "#Median size", "#Largest"];
  part("percentiles").append(table(heads, opcodes.map(percentileRow)));
  part("traffic-note").textContent =
    "Only a signalled request that succeeded is timed. The time includes any delay before the program polled, " +
    "and for RECV the wait for the peer to send.";
}
