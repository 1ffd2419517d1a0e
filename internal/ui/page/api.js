// The cluster's operations, and the last answer to each.

/** Says that there is something new to draw. */
export const redraw = () => void window.dispatchEvent(new Event("redraw"));

/** A refusal, or the lack of an answer. */
export class Failure extends Error {
  /** @param {Finding} finding */
  constructor(finding) {
    super(finding.summary);
    this.finding = finding;
  }
}

/**
 * @param {unknown} error
 * @returns {Finding}
 */
export function findingOf(error) {
  if (error instanceof Failure) return error.finding;
  return {
    code: "not-running", severity: "error", evidence: [], observedBy: "",
    summary: "the command that serves this page does not answer",
    fix: "run `muster ui` again, and open the link that it prints",
  };
}

/**
 * @param {string} path
 * @param {RequestInit} [options]
 */
async function call(path, options) {
  const response = await fetch("api/" + path, options);
  const reply = await response.json();
  if (!response.ok) throw new Failure(reply);
  return reply;
}

/**
 * @template {keyof Changes} Name
 * @param {Name} operation
 * @param {unknown} [request]
 * @returns {Promise<Changes[Name]>}
 */
export async function change(operation, request = null) {
  try {
    return await call(operation, { method: "POST", body: JSON.stringify(request) });
  } finally {
    for (const [path, read] of reads) if (!path.startsWith("probe")) read.asked = 0;
    redraw();
  }
}

/**
 * @param {string} operation
 * @param {unknown} [request]
 */
const pathOf = (operation, request) => operation + (request ? "?request=" + encodeURIComponent(JSON.stringify(request)) : "");

/**
 * Asks once, for an answer that must be of this moment.
 * @template {keyof Reads} Name
 * @param {Name} operation
 * @param {unknown} request
 * @returns {Promise<Reads[Name]>}
 */
export const ask = (operation, request) => call(pathOf(operation, request));

/** @type {Map<string, Live<any>>} */
const reads = new Map();

/** @type {Live<any>[]} */
let used = [];

/**
 * Draws something, and says when the oldest answer in it came. That is zero if it has none.
 * @param {() => Child} draw
 * @returns {[Child, number]}
 */
export function dated(draw) {
  used = [];
  const drawn = draw();
  const times = used.map(({ at }) => at).filter(Boolean);
  return [drawn, times.length > 0 ? Math.min(...times) : 0];
}

/**
 * Returns the last answer, and asks again if that is older than every. So only what is drawn is kept fresh.
 * @template {keyof Reads} Name
 * @param {Name} operation
 * @param {{every?: number, request?: string}} options
 * @returns {Live<Reads[Name]>}
 */
export function live(operation, { every = 2000, request } = {}) {
  const path = pathOf(operation, request);
  const read = reads.get(path) ?? { at: 0, asked: 0, waiting: false };
  reads.set(path, read);
  if (every !== Infinity) used.push(read);
  if (!read.waiting && (read.asked === 0 || Date.now() - read.asked >= every)) {
    Object.assign(read, { asked: Date.now(), waiting: true });
    call(path)
      .then((value) => Object.assign(read, { value, at: Date.now(), failure: undefined }), (error) => (read.failure = findingOf(error)))
      .finally(() => {
        read.waiting = false;
        redraw();
      });
  }
  return read;
}
