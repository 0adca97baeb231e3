// Fetches the page again every two seconds, and swaps its content in.
async function refresh() {
  const badge = document.getElementById("live");
  try {
    // A URL that holds credentials may not be fetched, so it is built without them.
    const reply = await fetch(location.origin + location.pathname + location.search);
    const fresh = new DOMParser().parseFromString(await reply.text(), "text/html").querySelector("main");
    const shown = document.querySelector("main");
    const inUse = !getSelection().isCollapsed || document.activeElement.matches("input");
    if (!inUse && fresh.innerHTML !== shown.innerHTML) {
      const focused = [...shown.querySelectorAll("a")].indexOf(document.activeElement);
      shown.replaceWith(fresh);
      fresh.querySelectorAll("a")[focused]?.focus({ preventScroll: true });
    }
    badge.textContent = badge.className = "live";
  } catch {
    badge.textContent = badge.className = "offline";
  }
}

(async () => {
  for (;;) {
    await new Promise((wake) => setTimeout(wake, 2000));
    if (!document.hidden) await refresh();
  }
})();
