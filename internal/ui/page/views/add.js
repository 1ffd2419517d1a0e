import { change, live } from "../api.js";
import { h } from "../dom.js";
import { act, answer, command, findingCard, when } from "../parts.js";
import { refusalCard } from "./history.js";
import { createToken } from "./tokens.js";

const storageKey = "join";

/**
 * The token whose machine is awaited. Its ID outlasts a reload, and its secret is never stored.
 * @type {{id: string, role: string, installCommand?: string} | null}
 */
let made = JSON.parse(sessionStorage.getItem(storageKey) ?? "null");

/** @param {Arrival} arrival */
function headline({ name, stages, findings, token }) {
  const [, enrolled, connected] = stages.map((stage) => stage.done);
  if (stages.every((stage) => stage.done)) return `${name} is ready`;
  if (!enrolled && token.state !== "valid") return `The token is ${token.state.replace("-", " ")}`;
  if (!name) return "Waiting for the machine";
  if (findings.length > 0) return enrolled ? `${name} has joined, and is held up` : `${name} was refused`;
  if (!enrolled) return `${name} has tried, and has not finished`;
  return connected ? `${name} is joining` : `${name} has joined, and is not connected`;
}

/** @param {Arrival} arrival */
function progress(arrival) {
  const { name, stages, findings, strangers, token } = arrival;
  const next = stages.findIndex((stage) => !stage.done);
  return [
    h("div", {}, token.state === "valid" && offer(token)),
    h("h2", { "aria-live": "polite" }, headline(arrival)),
    h("ol.stages", {}, stages.map((stage, i) => h("li", { class: stage.done ? "done" : i !== next ? undefined : findings.length > 0 ? "stuck" : "next" },
      stage.name, h("span.unseen", {}, stage.done ? ": done" : ": not yet")))),
    h("div", {}, findings.map(findingCard)),
    h("div", {}, strangers.length > 0 && [h("h2", {}, "Refused meanwhile, with another token"), strangers.slice(0, 10).map(refusalCard)]),
    h("p.quiet", {}, !name && token.state === "valid" && "A machine that cannot reach a server never shows here. It prints the cause and the fix itself."),
  ];
}

/** @param {Token} token */
function offer({ role, expires }) {
  return [
    h("h2", {}, "Run this on the new machine, as root"),
    made?.installCommand ? command(made.installCommand) : h("div.bar", {},
      "The command still works if you have copied it, and cannot be shown again.", h("button", { onclick: () => make(role) }, "Revoke it, and make another")),
    h("p.quiet", {}, "It admits one machine, and ends ", when(expires), "."),
  ];
}

const isUsable = () => made !== null && (live("arrival", { request: made.id }).value?.token.state ?? "valid") === "valid";

/** @param {string} role */
const make = (role) => act("Make a command", async () => {
  // The command that this one takes the place of must not stay usable, unseen.
  const earlier = isUsable() && made?.id;
  if (earlier) await change("token-revoke", earlier);
  made = await createToken(role, 1, 1);
  sessionStorage.setItem(storageKey, JSON.stringify({ id: made.id, role }));
  return earlier ? "The earlier command no longer works." : "";
});

/**
 * @param {Role} role
 * @param {string} title
 * @param {string} purpose
 */
function choice(role, title, purpose) {
  const choose = () => (made?.role === role && isUsable()) || make(role);
  return h("button.choice", { onclick: choose, "aria-pressed": String(made?.role === role) }, h("strong", {}, title), h("span", {}, purpose));
}

export function add() {
  return [
    h("div.choices", {},
      choice("agent", "Agent", "Runs pods."),
      choice("server", "Server", "Also runs the control plane. With three, any one may fail.")),
    made ? h("section", { "data-key": made.id }, answer(live("arrival", { request: made.id, every: 900 }), progress)) : undefined,
  ];
}
