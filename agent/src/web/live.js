// Fetches the page again every two seconds, and changes only what differs.
(() => {
  const PERIOD = 2000;
  const STALE_AFTER = 6000;
  const GIVE_UP_AFTER = 10000;
  const byId = (id) => document.getElementById(id);
  // A URL that holds credentials may not be fetched, so it is built without them.
  const here = () => new URL(location.origin + location.pathname + location.search);
  let answeredAt = Date.now();
  let asked = 0;
  let shown = 0;

  function showAge() {
    const isStale = Date.now() - answeredAt > STALE_AFTER;
    if (isStale === document.body.classList.contains("stale")) return;
    document.body.classList.toggle("stale", isStale);
    const time = new Date(answeredAt).toISOString().slice(11, 19);
    byId("live").textContent = isStale ? "offline" : "live";
    byId("stale").textContent = isStale ? `The agent has not answered since ${time} UTC. Everything below is out of date.` : "";
  }

  // What the reader has typed, chosen or opened stays, and so does what the scripts have drawn.
  const callbacks = {
    beforeNodeMorphed: (old) => !old.matches?.(".plot, input, select, output"),
    beforeAttributeUpdated: (name) => name !== "open",
  };

  function update(fresh) {
    const selection = getSelection();
    const { anchorNode, anchorOffset, focusNode, focusOffset, isCollapsed } = selection;
    Idiomorph.morph(document.querySelector("main"), fresh, { callbacks });
    // A text that changes drops its part of the selection.
    if (!isCollapsed && anchorNode.isConnected && focusNode.isConnected) {
      const within = (node, offset) => Math.min(offset, node.length ?? node.childNodes.length);
      selection.setBaseAndExtent(anchorNode, within(anchorNode, anchorOffset), focusNode, within(focusNode, focusOffset));
    }
    drawCharts();
  }

  async function refresh() {
    const turn = ++asked;
    const text = await fetch(here(), { signal: AbortSignal.timeout(GIVE_UP_AFTER) })
      .then((reply) => reply.text())
      .catch(() => "");
    const fresh = new DOMParser().parseFromString(text, "text/html").querySelector("main");
    if (!fresh || turn < shown) return;
    shown = turn;
    update(fresh);
    answeredAt = Date.now();
    showAge();
  }

  function search({ target }) {
    if (target.name !== "find") return;
    const url = here();
    url.searchParams.set("find", target.value);
    url.searchParams.delete("page");
    history.replaceState(null, "", url.search);
    refresh();
  }

  // Returns what to tell the reader.
  async function hold(route, body) {
    const request = { method: "POST", headers: { "Content-Type": "application/json" }, body: JSON.stringify(body) };
    try {
      const reply = await fetch(new URL(`v1/${route}`, here()), { ...request, signal: AbortSignal.timeout(GIVE_UP_AFTER) });
      const answer = await reply.json();
      return reply.ok ? answer.warnings.map((warning) => `Warning: ${warning}.`).join(" ") : `Not done: ${answer.error}.`;
    } catch {
      return "The agent did not answer, so this may not have been done.";
    }
  }

  async function submit(event) {
    const form = event.target;
    event.preventDefault();
    if (form.id !== "hold") return;
    const fields = Object.fromEntries([...new FormData(form)].filter(([, value]) => value));
    const scope = fields.policy ? { policy: fields.policy } : { all: true };
    const route = event.submitter.value;
    const question = event.submitter.dataset.confirm;
    if (question && !confirm(question)) return;
    const terms = route === "pause" ? { direction: fields.direction, for: fields.for } : {};
    const said = await hold(route, { ...scope, ...terms });
    form.querySelector("output").textContent = said;
    refresh();
  }

  document.addEventListener("input", search);
  document.addEventListener("submit", submit);
  document.addEventListener("visibilitychange", () => document.hidden || refresh());
  setInterval(showAge, 500);
  (async () => {
    for (;;) {
      await new Promise((wake) => setTimeout(wake, PERIOD));
      if (!document.hidden) await refresh().catch(reportError);
    }
  })();
})();
