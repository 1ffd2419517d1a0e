import { change, live, redraw } from "../api.js";
import { h } from "../dom.js";
import { sentence } from "../format.js";
import { act, answer, badge, command, confirmed, table, when } from "../parts.js";

/** @type {NewToken | undefined} */
let made;
let admits = "agent";

/**
 * Zero means no limit. With no number of uses, the server takes the default for the role.
 * @param {string} role
 * @param {number} hours
 * @param {number} [uses]
 */
export const createToken = (role, hours, uses) => change("token-create", { Role: role, Lifetime: hours * 3600e9, Uses: uses });

/**
 * @param {string} name
 * @param {Record<string, string | number>} options
 */
const select = (name, options) => h("label", {}, name, h("select", { name }, Object.entries(options).map(([text, value]) => h("option", { value }, text))));

/** @param {Event} event */
function submit(event) {
  event.preventDefault();
  const form = new FormData(/** @type {HTMLFormElement} */ (event.target));
  act("Create a token", async () => {
    made = await createToken(String(form.get("Admits")), Number(form.get("Lasts")), form.get("Uses") ? Number(form.get("Uses")) : undefined);
    return "";
  });
}

/** @param {Event} event */
function noteRole(event) {
  admits = String(new FormData(/** @type {HTMLFormElement} */ (event.currentTarget)).get("Admits"));
  redraw();
}

/** @param {Token} token */
function revoke({ id }) {
  confirmed("revoke", `token ${id}`, ["No machine can join with it afterwards. Nodes that have joined with it stay."], async () => {
    await change("token-revoke", id);
    if (made?.id === id) made = undefined;
    return `Token ${id} is revoked.`;
  });
}

export function tokens() {
  return [
    h("form.bar", { onsubmit: submit, onchange: noteRole },
      select("Admits", { "Agents": "agent", "Servers": "server" }),
      select("Lasts", { "A day": 24, "An hour": 1, "A week": 168, "For ever": 0 }),
      h("label", {}, "Uses", h("input", { name: "Uses", type: "number", min: 1, max: 65535, placeholder: admits === "server" ? "1" : "Any number" })),
      h("button.primary", {}, "Create a token")),
    h("div", {}, made && [command(made.token), h("p.quiet", {}, `This is token ${made.id}. It cannot be shown again once this page is closed.`)]),
    answer(live("token-list"), ({ tokens }) => tokens.length === 0 ? h("p.quiet", {}, "There is no token.") : table("Tokens", [...tokens].reverse(), (token) => token.id, {
      "ID": (token) => h("code", {}, token.id),
      "Admits": (token) => token.role,
      "State": (token) => badge(token.state === "valid" ? "good" : "plain", sentence(token.state.replace("-", " "))),
      "Uses": (token) => (token.maxUses ? `${token.uses} of ${token.maxUses}` : String(token.uses)),
      "Created": (token) => when(token.created),
      "Ends": (token) => (!["valid", "expired"].includes(token.state) ? "–" : token.expires ? when(token.expires) : "never"),
      "Actions": (token) => token.state === "valid" && h("button", { onclick: () => revoke(token), "aria-label": `Revoke ${token.id}` }, "Revoke"),
    })),
  ];
}
