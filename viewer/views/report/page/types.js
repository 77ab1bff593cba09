// The data that data.cpp writes. Times are nanoseconds since the first call. Every string is untrusted.

/**
 * The first few of `total`.
 * @template T
 * @typedef {{total: number, items: T[]}} List
 */

/**
 * @typedef {{command: string, program: string, started: string, duration: number, hosts: number, has_window: boolean,
 *   missing_ranks: string, blind_spots: string[], bytes_sent: number}} Job
 *
 * @typedef {{rule: string, severity: "error" | "warning" | "note", message: string, cause: string, evidence: string[],
 *   fix: string, likely: boolean, injected: boolean, count: number, process: ?number, time: ?number, site: string,
 *   stack: string[]}} Finding
 *
 * @typedef {{id: number, name: string, rank: ?number, pid: number, host: string, ending: string,
 *   role: "culprit" | "sufferer" | "bystander"}} Process
 *
 * @typedef {"sound" | "failed" | "broken"} Health
 *
 * @typedef {{process: number, name: string, qp_num: number, type: string, peer: string, peer_process: ?number,
 *   health: Health, status: string, sends: number, sends_done: number, bytes_sent: number, received: number}} Qp
 *
 * @typedef {{from: number, to: ?number, health: Health, bytes: number}} Link
 *
 * @typedef {{process: number, shift: number, start: number, last_seen: number, end: ?number, spin: number[],
 *   step: number, activity: number[]}} Lane
 *
 * @typedef {{count: number, min: number, p50: number, p90: number, p99: number, p999: number, max: number}} Percentiles
 * @typedef {{percentiles: ?Percentiles, base: number, steps: number, bins: [number, number][]}} Histogram
 * @typedef {{name: string, latency: Histogram, bytes: Histogram}} Opcode
 *
 * @typedef {{text: string, who: string}} Group
 *
 * @typedef {{process: number, time: number, kind: "control" | "send" | "receive" | "completion" | "wait", name: string,
 *   text: string, site?: string, duration?: number, tid?: number, depth?: number, failed?: boolean,
 *   unfinished?: boolean, skipped?: number}} Call
 *
 * @typedef {{job: Job, findings: List<Finding>, processes: List<Process>, qps: List<Qp>, links: List<Link>,
 *   timeline: {focus: number, is_failure: boolean, lanes: Lane[]}, opcodes: List<Opcode>,
 *   functions: List<{name: string, count: number, failed: number}>, endings: List<Group>, outliers: List<Group>,
 *   ports: List<Group>, libraries: List<Group>, leaks: List<Group>, recorded_calls: number,
 *   recorded_failures: number, calls: List<Call>}} Data
 */
