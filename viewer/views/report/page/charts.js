// Draws with Chart.js, in the page's colours.

/**
 * As much of Chart.js as is used here.
 * @typedef {{destroy(): void}} Drawn
 * @typedef {{new (canvas: HTMLCanvasElement, configuration: object): Drawn,
 *   getChart(canvas: HTMLCanvasElement): Drawn | undefined}} ChartClass
 */

/** @param {string} name */
const colour = (name) => getComputedStyle(document.body).getPropertyValue(`--${name}`).trim();

/**
 * @param {string} title
 * @param {object} ticks
 */
const axis = (title, ticks) => ({
  title: { display: true, text: title, color: colour("soft") },
  grid: { color: colour("line"), drawBorder: false },
  ticks: { color: colour("soft"), maxRotation: 0, ...ticks },
});

/**
 * Replaces what the canvas shows. With no configuration, its figure is hidden.
 * @param {string} id
 * @param {?{type: string, data: object, options: object}} configuration
 */
function drawChart(id, configuration) {
  const { Chart } = /** @type {{Chart: ChartClass}} */ (/** @type {unknown} */ (window));
  const canvas = typed(id, HTMLCanvasElement);
  Chart.getChart(canvas)?.destroy();
  canvas.closest("figure")?.toggleAttribute("hidden", !configuration);
  if (!configuration) return;
  const shared = { animation: false, maintainAspectRatio: false, interaction: { mode: "index", intersect: false } };
  new Chart(canvas, { ...configuration, options: { ...shared, ...configuration.options } });
}

/**
 * @param {string} id
 * @param {?{from: number, step: number}} times
 * @param {string} title Of the vertical axis.
 * @param {(value: number) => string} format
 * @param {{label: string, tone: string, values: (?number)[]}[]} lines
 */
function drawOverTime(id, times, title, format, lines) {
  if (!times || lines.every(({ values }) => values.every((value) => value === null))) return drawChart(id, null);
  const [min, max] = [times.from, times.from + times.step * lines[0].values.length];
  const datasets = lines.map(({ label, tone, values }) => ({
    label,
    data: values.map((y, index) => ({ x: min + (index + 0.5) * times.step, y })),
    borderColor: colour(tone),
    backgroundColor: colour(tone),
    borderWidth: 1.5,
    pointRadius: 1.5,
  }));
  /** @type {ReturnType<typeof timeTicks>} */
  let ticks = [];
  /** @param {{ticks: object[], chart: {width: number}}} scale */
  const afterBuildTicks = (scale) => {
    ticks = timeTicks(min, max, scale.chart.width - 90);
    scale.ticks = ticks.map(({ value }) => ({ value }));
  };
  /** @param {number} value */
  const callback = (value) => ticks.find((tick) => tick.value === value)?.label;
  /** @typedef {{dataset: {label: string}, parsed: {x: number, y: number}}} Point */
  const callbacks = {
    title: (/** @type {Point[]} */ [point]) => `${timeText(point.parsed.x)} s`,
    label: (/** @type {Point} */ point) => `${point.dataset.label}: ${format(point.parsed.y)}`,
  };
  const legend = { display: lines.length > 1, align: "end", labels: { color: colour("soft"), boxWidth: 10 } };
  drawChart(id, {
    type: "line",
    data: { datasets },
    options: {
      plugins: { legend, tooltip: { callbacks } },
      scales: {
        x: { type: "linear", min, max, afterBuildTicks, ...axis("time from the start", { callback }) },
        y: { beginAtZero: true, ...axis(title, { callback: format, maxTicksLimit: 5, precision: 0 }) },
      },
    },
  });
}

/**
 * @param {string} id
 * @param {?Rates} rates
 */
function drawRates(id, rates) {
  /** @param {number[]} bytes */
  const perSecond = (bytes = []) => bytes.map((each) => (each * 1e9) / (rates?.step ?? 1));
  /** @param {number} rate */
  const format = (rate) => amountText(rate, 1000, ["B/s", "kB/s", "MB/s", "GB/s", "TB/s", "PB/s"]);
  drawOverTime(id, rates, "throughput", format, [
    { label: "posted", tone: "send", values: perSecond(rates?.posted) },
    { label: "received", tone: "receive", values: perSecond(rates?.received) },
  ]);
}
